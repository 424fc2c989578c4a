//! The TUI's screens, on real traces.

use nirscope_tui::ratatui::crossterm::event::MouseEventKind;
use proptest::prelude::*;

use crate::support::screen::Screen;
use crate::support::*;

fn traced(fault: &str, width: u16, height: u16) -> Screen {
    let mut sandbox = Sandbox::new();
    sandbox.set("LAB_FAULT", fault).replay(LAB, &[&"--trace=trace.nscap", &case("mixer.comp")]);
    Screen::open(&sandbox.path("trace.nscap"), width, height)
}

#[test]
fn the_first_screen_of_every_fault_answers_what_where_and_whose() {
    for (name, fault) in
        faults().iter().filter(|(_, fault)| fault["kind"].as_str() != Some("mismatch"))
    {
        let mut sandbox = Sandbox::new();
        let input = case(fault.get("input").and_then(toml::Value::as_str).unwrap_or("mixer.comp"));
        let failure = sandbox
            .set("LAB_FAULT", name)
            .replay(LAB, &[&"--timeout", &patience(name), &"--trace=trace.nscap", &input])
            .failure();
        Screen::open(&sandbox.path("trace.nscap"), 80, 24).assert_answers(&failure);
    }
}

#[test]
fn screens_look_as_they_should() {
    let mut screen = traced("scalar-bit-size", 80, 24);
    insta::assert_snapshot!("first", screen.text());
    insta::assert_snapshot!("history", screen.keys("H").text());
    insta::assert_snapshot!("diff", screen.keys("\x1bd").text());
    insta::assert_snapshot!("side-by-side", screen.keys("s").text());
    insta::assert_snapshot!("help", screen.keys("?").text());
    insta::assert_snapshot!("wide", screen.keys("\x1b1").resize(200, 50).text());
    insta::assert_snapshot!("graph", traced("undominated-use", 100, 40).keys("5").text());
}

#[test]
fn a_refused_module_shows_both_sides_and_its_source() {
    let mut sandbox = Sandbox::new();
    sandbox
        .set("RUSTICL_FEATURES", "fp16")
        .replay(LAB, &[&"--trace=trace.nscap", &case("half-image-read.cl")])
        .expect(1);
    let mut screen = Screen::open(&sandbox.path("trace.nscap"), 80, 24);
    insta::assert_snapshot!("mismatch", screen.text());
    insta::assert_snapshot!("spirv", screen.keys("3").text());
    assert!(screen.keys("4").text().contains("read_imageh"));
    assert!(screen.keys("6").text().contains("vtn_handle_texture"));

    let source =
        sandbox.write("typo.cl", "kernel void k(global int *out) {\n  out[0] = missing;\n}\n");
    sandbox.replay(LAB, &[&"--trace=trace.nscap", &source]).expect(1);
    assert_eq!(
        Screen::open(&sandbox.path("trace.nscap"), 80, 24).line(),
        "✗    2    out[0] = missing;"
    );
}

#[test]
fn the_cursor_goes_to_definitions_through_uses_and_back() {
    let mut screen = traced("scalar-bit-size", 100, 30);
    let start = screen.line();
    assert_eq!(screen.keys("l\n").line(), "32x4 %62 = vec4 %25, %37, %49, %61");
    assert!(screen.keys("uu").line().starts_with("32 %170 = imul %62.z"));
    assert!(screen.text().contains("Use 2 of 8 of %62."));
    assert_eq!(screen.keys("UU").line(), "16 %177 = ixor %62.w, %173.w");
    assert_eq!(screen.keys("bbbbb").line(), start);
    assert!(screen.keys("g/%17\n").text().contains("%17: 1 x 32 bits"));
    assert!(screen.keys("/nowhere\n").text().contains("There is no nowhere here."));
    assert_eq!(screen.keys("e").line(), start);
}

#[test]
fn the_cursor_stays_on_its_value_from_pass_to_pass() {
    let mut screen = traced("scalar-bit-size", 100, 30);
    assert_eq!(screen.keys("j").line(), "16 %175 = ixor %62.y, %173.y");
    assert_eq!(screen.keys("[").line(), "32x4 %70 = ixor %62, %69");
    // Mesa renumbers on the way.
    assert_eq!(screen.keys(&"[".repeat(30)).line(), "32x4 %69 = ixor %59, %68");
    assert_eq!(screen.keys(&"]".repeat(30)).line(), "16 %175 = ixor %62.y, %173.y");
    assert_eq!(screen.keys("Hj\n").line(), "32x4 %70 = ixor %62, %69");
}

#[test]
fn passes_are_filtered_unfolded_and_compared() {
    let mut screen = traced("scalar-bit-size", 160, 50);
    assert!(!screen.text().contains("nir_opt_undef"));
    let filtered = screen.keys("fdce\n").text();
    assert!(filtered.contains("Passes: dce") && !filtered.contains("nir_opt_cse "), "{filtered}");
    assert!(screen.keys("[m[d").text().contains("steps 35 to 42 "), "{}", screen.text());
    assert!(screen.keys("\x1b1a").text().contains("nir_opt_deref"), "{}", screen.text());
}

#[test]
fn the_mouse_selects_follows_and_scrolls() {
    let mut screen = traced("scalar-bit-size", 100, 30);
    assert!(screen.click("%173.y").text().contains("%173: 4 x 32 bits"));
    assert_eq!(screen.click("%173.y").line(), "32x4 %173 = vec4 %169, %170, %171, %172");
    assert!(screen.click("opt_cse").text().contains("nir_opt_cse: 98 instructions"));
    assert!(screen.click("Source").text().contains("#version"));
    assert!(!screen.mouse(MouseEventKind::ScrollDown, 60, 10).text().contains("#version"));
}

#[test]
fn logs_core_files_and_the_captures_of_runs_open_on_their_failures() {
    let mut sandbox = Sandbox::new();
    let run = (sandbox.build_c("tests/apps/vulkan.c", "-lvulkan"), sandbox.spirv("mixer.comp"));
    sandbox
        .set("LAB_FAULT", "scalar-bit-size")
        .report("run", LAB, &[&"-o", &"live.nscap", &run.0, &run.1])
        .expect(1);
    let print = r#"NIR_DEBUG=print_cs stdbuf -oL "$0" "$1" > log.txt 2>&1"#;
    crate::explaining::unprobed(&sandbox, LAB, &[&"sh", &"-c", &print, &run.0, &run.1]);
    sandbox.debug("gdb", LAB, &[&run.0, &run.1], &["run", "gcore core"]);
    for (file, has_history) in [("live.nscap", true), ("log.txt", true), ("core", false)] {
        let mut screen = Screen::open(&sandbox.path(file), 100, 30);
        assert_eq!(screen.line(), "16 %174 = ixor %62.x, %173.x", "{file}");
        assert_eq!(
            screen.keys("H").text().contains("replacing 32x4 %70 = ixor"),
            has_history,
            "{}",
            screen.text()
        );
    }
}

#[test]
fn no_keys_at_any_size_bring_it_down() {
    let screens = std::cell::RefCell::new([
        traced("undominated-use", 80, 24),
        traced("circular-list", 80, 24),
    ]);
    let keys = "[jkhlgG<>\\[\\]ezuUbH1-7dsm/nNfa? \n\t\x1b%x]{0,40}";
    proptest!(ProptestConfig { failure_persistence: None, ..ProptestConfig::with_cases(150) }, |(
        keys in keys, width in 0..220u16, height in 0..60u16, place in (0..220u16, 0..60u16)
    )| {
        for screen in screens.borrow_mut().iter_mut() {
            let click = MouseEventKind::Down(
                nirscope_tui::ratatui::crossterm::event::MouseButton::Left
            );
            screen.resize(width, height).keys(&keys).mouse(click, place.0, place.1);
            assert!(screen.keys("\x1b\x1be").resize(80, 24).text().contains("blame: driver"));
        }
    });
}
