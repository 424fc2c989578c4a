//! The real command in a real terminal, which tmux provides.

use std::time::{Duration, Instant};

use crate::support::*;

const NIRSCOPE: &str = env!("CARGO_BIN_EXE_nirscope");

struct Terminal(Sandbox);

impl Terminal {
    /// A shell, with `$N` for the command.
    fn new(fault: &str) -> Self {
        let mut sandbox = Sandbox::new();
        sandbox
            .set("LAB_FAULT", fault)
            .set("N", NIRSCOPE)
            .set("LANG", "C.UTF-8")
            .set("PS1", "ready> ");
        std::fs::copy(case("mixer.comp"), sandbox.path("mixer.comp")).unwrap();
        let terminal = Self(sandbox);
        terminal.tmux(&[
            "-f",
            "/dev/null",
            "new-session",
            "-d",
            "-x",
            "80",
            "-y",
            "24",
            "bash --norc --noprofile",
        ]);
        terminal
    }

    fn tmux(&self, arguments: &[&str]) -> String {
        let arguments = [&["-u", "-S", "socket"], arguments].concat();
        self.0
            .run("tmux", &Vec::from_iter(arguments.iter().map(|word| word as _)))
            .expect(0)
            .stdout
            .clone()
    }

    fn send(&self, keys: &[&str]) -> &Self {
        self.tmux(&[&["send-keys"], keys].concat());
        self
    }

    #[track_caller]
    fn shows(&self, text: &str) -> &Self {
        let screen = || self.tmux(&["capture-pane", "-p"]);
        assert!(eventually(|| screen().contains(text)), "no {text:?} in\n{}", screen());
        self
    }

    /// The main screen, no mouse, a cursor, and lines that echo.
    #[track_caller]
    fn assert_restored(&self, code: u8) {
        self.shows(&format!("ended {code} echo icanon"));
        assert_eq!(
            self.tmux(&["display-message", "-p", "#{alternate_on}#{mouse_any_flag}#{cursor_flag}"]),
            "001\n"
        );
    }

    fn start(&self, command: &str) -> &Self {
        let settings = r"$(stty -a | grep -ow -e '-\?echo' -e '-\?icanon' | sort)";
        self.send(&[
            &format!("clear; sh -c 'echo $$ > pid; exec {command}'; echo ended $? {settings}"),
            "Enter",
        ])
    }

    fn pid(&self) -> String {
        std::fs::read_to_string(self.0.path("pid")).unwrap().trim().into()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.0.run("tmux", &[&"-S", &"socket", &"kill-server"]);
    }
}

fn eventually(is_so: impl Fn() -> bool) -> bool {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !is_so() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(50));
    }
    is_so()
}

#[test]
fn it_replays_answers_keys_and_gives_the_terminal_back_however_it_ends() {
    let terminal = Terminal::new("scalar-bit-size");
    let has_colour = || terminal.tmux(&["capture-pane", "-p", "-e"]).contains("[38;5;");
    terminal
        .start(r#""$N" tui --driver lab mixer.comp"#)
        .shows("▌  16 %174 = ixor")
        .shows("blame: driver");
    assert!(has_colour());
    terminal
        .send(&["Right", "Enter"])
        .shows("▌  32x4 %62 = vec4")
        .send(&["BSpace", "["])
        .shows("32x4 %70 = ixor");
    terminal.tmux(&["resize-window", "-x", "200", "-y", "50"]);
    terminal.shows("─ History ─").send(&["q"]).assert_restored(0);

    terminal.start(r#"env NO_COLOR=1 "$N" tui --driver lab mixer.comp"#).shows("blame: driver");
    assert!(!has_colour());
    terminal.0.run("kill", &[&terminal.pid()]).expect(0);
    terminal.assert_restored(143);

    terminal.start(r#""$N" tui --driver lab mixer.comp"#).shows("blame: driver");
    let process = std::path::PathBuf::from(format!("/proc/{}/exe", terminal.pid()));
    drop(terminal);
    assert!(eventually(|| !process.exists()), "it outlived its terminal");
}

#[test]
fn it_can_be_left_while_a_driver_hangs() {
    let terminal = Terminal::new("endless-pass");
    terminal
        .start(r#""$N" tui --driver lab --timeout 1000 mixer.comp"#)
        .shows("Replaying mixer.comp: 0 of 1");
    terminal.send(&["C-c"]).assert_restored(0);
}

#[test]
fn both_debuggers_open_it_and_go_on_afterwards() {
    for debugger in ["gdb", "lldb"] {
        let terminal = Terminal::new("undominated-use");
        terminal.tmux(&["resize-window", "-x", "120", "-y", "200"]);
        terminal
            .start(&format!(r#""$N" replay --driver lab --debugger {debugger} mixer.comp"#))
            .shows("Before nir_opt_remove_phis");
        terminal
            .shows(&format!("\n({debugger})\n"))
            .send(&["nir next", "Enter"])
            .shows("nir_opt_remove_phis changed");
        terminal
            .send(&["nir tui", "Enter"])
            .shows("Inspector")
            .send(&["5"])
            .shows("does not dominate its use");
        terminal
            .send(&["q"])
            .shows("nir tui")
            .shows(&format!("\n({debugger})\n"))
            .send(&["nir def %158", "Enter"])
            .shows("$nir = (nir_def *)");
    }
}
