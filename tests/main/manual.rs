//! The commands that the manual and `--help` show.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Stdio;

use nirscope_hw::build;

use crate::support::*;

/// These build Mesa, wait for a person or take another input, so only their arguments are checked.
/// Other tests run them.
const NOT_RUN: [&str; 6] =
    ["driver build", "bisect commits", "tui", "--debugger", "turnip", "--image"];

/// A home that has all that the examples name.
fn stage() -> Sandbox {
    let mut sandbox = Sandbox::new();
    let (home, lab) = (sandbox.path(""), build::get_driver_directory(LAB).unwrap());
    for folder in ["bin", "mesa", "cache/nirscope/drivers", "shaders"] {
        std::fs::create_dir_all(home.join(folder)).unwrap();
    }
    let command = Path::new(env!("CARGO_BIN_EXE_nirscope"));
    for (target, link) in [
        (command, "bin/nirscope"),
        (&lab, "cache/nirscope/drivers/25.0.7"),
        (&lab.join("build"), "mesa/build"),
        (&root().join("examples"), "examples"),
        (&root().join("tests/pastes/dominance.txt"), "report.txt"),
        (&case("mixer.comp"), "shader.comp"),
        (&case("stages/shade.vert"), "shader.vert"),
        (&case("stages/shade.frag"), "shader.frag"),
        (&case("mixer.comp"), "shaders/mixer.comp"),
    ] {
        symlink(target, home.join(link)).unwrap();
    }
    let program = sandbox.build_c("tests/apps/dispatches.c", "-lvulkan");
    let module = sandbox.spirv("bindings.comp");
    sandbox.write("my-application", format!("#!/bin/sh\nexec {program:?} {module:?}\n"));
    let path = format!("{}:{}", home.join("bin").display(), std::env::var("PATH").unwrap());
    sandbox.set("PATH", path).set("HOME", &home).set("XDG_CACHE_HOME", home.join("cache"));
    sandbox.run("chmod", &[&"+x", &"my-application"]).expect(0);
    sandbox
}

/// Files of a driver that miscompiles.
fn add_evidence(sandbox: &mut Sandbox) {
    let run = (sandbox.build_c("tests/apps/vulkan.c", "-lvulkan"), sandbox.spirv("mixer.comp"));
    let script = r#"export MESA_SHADER_CACHE_DISABLE=true; cp "$1" fail-0.spirv
        LAB_FAULT=undominated-use nirscope capture --driver 25.0.7 -o a.nscap gdb -nx -batch -ex run -ex 'gcore core.4711' --args "$0" "$1"
        NIR_DEBUG=print nirscope replay --driver 25.0.7 "$1" "$1" "$1" > log.txt
        nirscope capture --driver 25.0.7 --dispatches all -o kept.nscap ./my-application
        nirscope bisect passes --driver 25.0.7 --trace checked.nscap kept.nscap"#;
    sandbox
        .set("LAB_FAULT", "select-swapped")
        .run("sh", &[&"-c", &script, &run.0, &run.1])
        .expect(1);
}

fn examples(page: &Path) -> Vec<String> {
    let text = std::fs::read_to_string(page).unwrap();
    let blocks = text.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap());
    let lines = blocks.flat_map(str::lines).map(|line| line.split(" #").next().unwrap().trim());
    lines.filter(|line| line.starts_with("nirscope ")).map(Into::into).collect()
}

/// Clap reads the arguments before `--help` first.
fn assert_parses(sandbox: &Sandbox, line: &str) {
    let line = line.replace(" '", " ''\n");
    let own = line.lines().next().unwrap().split(" -- ").next().unwrap();
    let finished = sandbox.run("sh", &[&"-c", &format!("{own} --help")]);
    assert_eq!(finished.code, Some(0), "{line}: {}", finished.stderr);
}

#[test]
fn the_manuals_commands_work() {
    let (mut sandbox, mut ran) = (stage(), 0);
    add_evidence(&mut sandbox);
    let pages = std::fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let mut refused = Vec::new();
    for page in pages.chain([root().join("README.md")]) {
        for line in examples(&page) {
            if NOT_RUN.iter().any(|words| line.contains(words)) {
                assert_parses(&sandbox, &line);
                continue;
            }
            let trace = if page.ends_with("browsing.md") { "examples/bit-size" } else { "checked" };
            let script = format!("cp kept.nscap app.nscap; cp {trace}.nscap trace.nscap; {line}");
            let finished = sandbox.run("sh", &[&"-c", &script]);
            if !matches!(finished.code, Some(0 | 1 | 125)) {
                refused.push(format!("{line}: {}", finished.stderr));
            }
            ran += 1;
        }
    }
    assert!(refused.is_empty() && ran > 20, "{}", refused.concat());
}

#[test]
fn every_command_has_a_man_page_completions_and_examples_that_parse() {
    let sandbox = stage();
    sandbox.words(&["man", "pages"]).expect(0);
    let completions = sandbox.words(&["completions", "bash"]).expect(0).stdout.clone();
    sandbox.run("bash", &[&"-n", &sandbox.write("nirscope.bash", &completions)]).expect(0);
    let pages = Vec::from_iter(std::fs::read_dir(sandbox.path("pages")).unwrap().flatten());
    assert!(pages.len() > 20);
    for page in pages {
        let name = page.file_name().into_string().unwrap();
        let words = Vec::from_iter(name.trim_end_matches(".1").split('-').skip(1));
        assert!(words.iter().all(|word| completions.contains(word)));
        let help = sandbox.words(&[&words[..], &["--help"]].concat()).expect(0).stdout.clone();
        let (_, shown) =
            help.split_once("\nExample").unwrap_or_else(|| panic!("{name} has no example"));
        let lines = shown.lines().map(str::trim).filter(|line| line.starts_with("nirscope "));
        // The debuggers' arguments are their own.
        for line in lines.filter(|line| !line.contains("nir break")) {
            assert_parses(&sandbox, line);
        }
    }
}

#[test]
fn a_closed_pipe_is_no_error_and_a_pipe_gets_no_colour() {
    let (sandbox, example) = (Sandbox::new(), root().join("examples/bit-size.nscap"));
    let example = example.to_str().unwrap();
    for arguments in [&["show", example, "--nir"][..], &["completions", "zsh"], &["driver", "list"]]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = sandbox.command(env!("CARGO_BIN_EXE_nirscope"));
        let output =
            command.args(arguments).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()), "{arguments:?}");
        assert!(!sandbox.words(arguments).stdout.contains('\x1b'));
    }
}
