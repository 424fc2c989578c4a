//! Drives the real gdb and lldb in batch mode.

use std::ffi::OsStr;
use std::path::Path;

use serde_json::Value;

use super::Sandbox;

pub const DEBUGGERS: [&str; 2] = ["gdb", "lldb"];

const MARK: &str = "@@@@";

/// What each command printed, errors included.
pub struct Transcript(Vec<(String, String)>);

/// The arguments that make a debugger run these commands, go on after errors, and leave.
pub fn script(sandbox: &Sandbox, debugger: &str, commands: &[&str]) -> Vec<String> {
    if debugger == "gdb" {
        let marked = commands.iter().flat_map(|command| {
            ["-ex".into(), format!("echo {MARK}\\n"), "-ex".into(), command.to_string()]
        });
        return ["-nx", "-batch"].map(String::from).into_iter().chain(marked).collect();
    }
    let lines = commands
        .iter()
        .map(|command| format!("script print('@' * {}, flush=True)\n{command}\n", MARK.len()));
    sandbox.write("script.lldb", lines.collect::<String>());
    let source = "command source --stop-on-error false --stop-on-continue false script.lldb";
    [
        "--no-lldbinit",
        "-O",
        "settings set auto-confirm true",
        "-O",
        "settings set interpreter.echo-commands false",
        "-o",
        source,
        "-o",
        "quit",
    ]
    .map(String::from)
    .into()
}

impl Sandbox {
    /// `nirscope gdb` or `nirscope lldb` on a program, with a driver and no probe.
    pub fn debug(
        &self,
        debugger: &str,
        driver: &str,
        program: &[&Path],
        commands: &[&str],
    ) -> Transcript {
        let mut arguments = script(self, debugger, commands);
        arguments.push(if debugger == "gdb" { "--args" } else { "--" }.into());
        arguments.extend(program.iter().map(|word| word.display().to_string()));
        let nirscope = env!("CARGO_BIN_EXE_nirscope");
        let on_driver = [
            "capture",
            "--driver",
            driver,
            "-o",
            "app.nscap",
            "--",
            "env",
            "MESA_SHADER_CACHE_DISABLE=true",
            nirscope,
            debugger,
        ];
        self.transcript(&on_driver, &arguments, commands)
    }

    /// `commands` are those that `arguments` has the debugger run.
    pub fn transcript(&self, verb: &[&str], arguments: &[String], commands: &[&str]) -> Transcript {
        let merged = ["-c", r#"exec "$@" 2>&1 </dev/null"#, "sh", env!("CARGO_BIN_EXE_nirscope")];
        let words = merged.iter().chain(verb).map(|word| word as &dyn AsRef<OsStr>);
        let text = self
            .run(
                "sh",
                &Vec::from_iter(
                    words.chain(arguments.iter().map(|word| word as &dyn AsRef<OsStr>)),
                ),
            )
            .stdout;
        assert!(
            !text.contains("Traceback")
                && !text.contains("Python Exception")
                && !text.contains("panicked"),
            "{text}"
        );
        let own = |part: &str| {
            let lines = part
                .lines()
                .filter(|line| !line.starts_with("(lldb) ") && !line.starts_with("nirscope: "));
            Vec::from_iter(lines).join("\n").trim().to_owned()
        };
        let parts = Vec::from_iter(text.split(MARK).map(own));
        assert_eq!(
            parts.len(),
            commands.len() + 1,
            "the debugger did not get through its commands:\n{text}"
        );
        Transcript(
            [""].iter().chain(commands).map(|command| command.to_string()).zip(parts).collect(),
        )
    }
}

impl Transcript {
    /// Of each time that a command was given. What came before the first command goes under "".
    pub fn all(&self, command: &str) -> Vec<&str> {
        self.0.iter().filter(|(own, _)| own == command).map(|(_, text)| text.as_str()).collect()
    }

    pub fn of(&self, command: &str) -> &str {
        self.all(command)[0]
    }

    #[track_caller]
    pub fn expect(&self, command: &str, words: &[&str]) {
        for word in words {
            assert!(self.of(command).contains(word), "no {word:?} from `{command}` in {self}");
        }
    }

    /// A complaint is one line.
    #[track_caller]
    pub fn expect_line(&self, command: &str, words: &[&str]) {
        assert_eq!(self.of(command).lines().count(), 1, "from `{command}` in {self}");
        self.expect(command, words);
    }

    /// From each `nir why --json`.
    #[track_caller]
    pub fn failures(&self) -> Vec<Value> {
        let parse = |text| serde_json::from_str::<Value>(text).unwrap_or_else(|_| panic!("{self}"));
        self.all("nir why --json")
            .into_iter()
            .map(|text| parse(text)["failures"][0].take())
            .collect()
    }
}

impl std::fmt::Display for Transcript {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.iter().try_for_each(|(command, text)| {
            write!(f, "\n> {command}\n{}", &text[..text.floor_char_boundary(3000)])
        })
    }
}
