//! The installed command, with nothing of the checkout left.

use std::path::Path;

use crate::support::*;

#[test]
fn cargo_install_from_git_gives_a_command_that_stands_alone() {
    let mut sandbox = Sandbox::new();
    // A repository of the files as they are now, whether or not they are committed.
    let repository = tempfile::tempdir().unwrap();
    let snapshot = r#"cd "$0" && git ls-files -coz --exclude-standard | tar c --null --ignore-failed-read -T - | tar x -C "$1" &&
        cd "$1" && git init -q && git add -A && git -c user.name=test -c user.email=test@example.invalid commit -qm snapshot"#;
    sandbox.run("sh", &[&"-c", &snapshot, &root(), &repository.path()]).expect(0);

    // A copy of the tests' build has the dependencies compiled. The project's crates come from the
    // repository, and are compiled again.
    let built = Path::new(env!("CARGO_BIN_EXE_nirscope")).parent().unwrap();
    let target = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let copy = r#"mkdir "$1/debug" && tar c -C "$0" --exclude=incremental --exclude='nirscope*' . | tar x -C "$1/debug""#;
    sandbox.run("sh", &[&"-c", &copy, &built, &target.path()]).expect(0);
    let (address, installed) =
        (format!("file://{}", repository.path().display()), sandbox.path("installed"));
    let mut cargo = prepare_cargo(&sandbox);
    cargo
        .args(["install", "--debug", "--locked", "--git", &address, "nirscope", "--root"])
        .arg(&installed)
        .arg("--target-dir")
        .arg(target.path());
    let output = cargo.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    drop((repository, target));

    // The probe and the layers must come out of the command, into a cache whose path has a space.
    let application = sandbox.build_c("examples/edges.c", "-lOpenCL");
    let cache = sandbox.path("cache");
    let driver = nirscope_hw::build::get_prefix(LAB).unwrap();
    let finished = sandbox.set("XDG_CACHE_HOME", cache).run(
        installed.join("bin/nirscope"),
        &[&"run", &"--json", &"--driver", &driver, &application],
    );
    assert_eq!(finished.failure()["stage"], "nir_lower_cl_images");
    assert_tells_why(&sandbox, &installed.join("bin/nirscope"), &driver);
}

#[test]
fn a_wheel_gives_the_command_the_package_and_the_debuggers_commands() {
    let (mut sandbox, command) = (Sandbox::new(), Path::new(env!("CARGO_BIN_EXE_nirscope")));
    let mut xtask = prepare_cargo(&sandbox);
    xtask
        .current_dir(root())
        .args(["xtask", "wheel", "--command"])
        .arg(command)
        .arg(sandbox.path(""));
    let output = xtask.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let install = "python3 -m venv home && home/bin/pip install --no-index nirscope-*.whl";
    sandbox.run("sh", &[&"-c", &install]).expect(0);
    assert!(sandbox.path("home/share/man/man1/nirscope-replay.1").is_file());

    let (driver, cache) = (nirscope_hw::build::get_prefix(LAB).unwrap(), sandbox.path("cache"));
    sandbox.set("XDG_CACHE_HOME", cache).set("LAB_FAULT", "scalar-bit-size");
    let script = "import nirscope, sys; print(nirscope.replay(sys.argv[1], \
                  driver=sys.argv[2]).failures[0].stage)";
    let replayed = sandbox.run("home/bin/python", &[&"-c", &script, &case("mixer.comp"), &driver]);
    assert_eq!(replayed.expect(0).stdout, "nir_lower_alu_to_scalar\n");
    assert_tells_why(&sandbox, &sandbox.path("home/bin/nirscope"), &driver);
}

/// Without the variables that Cargo set for this test, which some build scripts watch.
fn prepare_cargo(sandbox: &Sandbox) -> std::process::Command {
    let mut cargo = sandbox.command(env!("CARGO"));
    for (name, _) in std::env::vars() {
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    cargo
}

fn assert_tells_why(sandbox: &Sandbox, command: &Path, driver: &Path) {
    let application = sandbox.build_c("tests/apps/vulkan.c", "-lvulkan");
    let module = sandbox.spirv("mixer.comp");
    let script = r#"LAB_FAULT=undominated-use MESA_SHADER_CACHE_DISABLE=true "$0" capture -o a.nscap --driver "$1" -- \
        "$0" gdb -nx -batch -ex run -ex 'nir why' --args "$2" "$3""#;
    let finished = sandbox.run("sh", &[&"-c", &script, &command, &driver, &application, &module]);
    assert_mentions(&finished.stdout.into(), &["nir_opt_remove_phis left invalid NIR"]);
}
