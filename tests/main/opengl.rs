//! GLSL, on Mesa's own OpenGL and through zink.

use nirscope_format::Compile;

use crate::support::*;

fn run(sandbox: &Sandbox, verb: &str, driver: &str) -> Finished {
    let application = sandbox.build_c("tests/apps/opengl.c", "-lEGL -lOpenGL");
    sandbox.nirscope(&[
        &verb,
        &"--driver",
        &driver,
        &"-o",
        &"a.nscap",
        &application,
        &case("stages/gl.vs"),
        &case("stages/gl.fs"),
    ])
}

fn test(sandbox: &Sandbox, require: &str, rest: &str) -> Finished {
    sandbox
        .replay(LAB, &[&sandbox.write("a.shader_test", format!("[require]\n{require}\n\n{rest}"))])
}

#[test]
fn an_application_is_recorded_unchanged_and_replays() {
    let sandbox = Sandbox::new();
    for driver in ["system", LAB] {
        assert_eq!(run(&sandbox, "capture", driver).expect(0).stdout, "ffff00ff, error 0\n");
        let report = sandbox.replay(LAB, &[&"a.nscap"]).expect(0).json();
        assert!(
            report["compiled"] == 3 && report["unchecked"] == serde_json::json!([]),
            "{report:#}"
        );
    }
    let Ok(Compile::Glsl(linked)) =
        nirscope_interop::open(&sandbox.path("a.nscap")).unwrap().items[2].compile()
    else {
        panic!("no program")
    };
    assert_eq!((linked.attributes[0].location, &*linked.feedback[0]), (3, "gl_Position"));
    // The system's OpenGL does not stand in for a driver that has none.
    assert_eq!(sandbox.replay(NEWEST, &[&"a.nscap"]).expect(125).json()["compiled"], 0);
}

#[test]
fn a_fault_in_a_glsl_program_is_diagnosed_live_and_again() {
    for (fault, signature) in [
        ("undominated-use", "nir-validation/nir_opt_remove_phis/dominance"),
        ("backend-assertion", "assertion/backend/do_alu_action"),
    ] {
        let mut sandbox = Sandbox::new();
        let live = run(sandbox.set("LAB_FAULT", fault), "run", LAB);
        assert!(live.expect(1).stdout.contains("--> c3, fragment shader"), "{}", live.stdout);
        sandbox.report("reduce", LAB, &[&"a.nscap", &"-o", &"small.shader_test"]).expect(0);
        for input in ["a.nscap", "small.shader_test"] {
            let failure = sandbox.replay(LAB, &[&input]).failure();
            assert_eq!([&failure["signature"], &failure["blame"]], [signature, "driver"]);
        }
    }
}

#[test]
fn a_fault_in_one_of_mesas_own_shaders_is_labelled_so() {
    let mut sandbox = Sandbox::new();
    let live = run(sandbox.set("LAB_FAULT", "own-shader"), "run", LAB);
    assert!(
        ["the driver's own", "nir_lower_drawpixels", "blame: driver"]
            .iter()
            .all(|part| live.expect(1).stdout.contains(part)),
        "{}",
        live.stdout
    );
}

#[test]
fn through_zink_the_spirv_is_recorded_too() {
    let mut sandbox = Sandbox::new();
    sandbox
        .set("LIBGL_ALWAYS_SOFTWARE", "1")
        .set("MESA_LOADER_DRIVER_OVERRIDE", "zink")
        .set("GALLIUM_DRIVER", "zink");
    assert!(run(&sandbox, "run", LAB).expect(0).stdout.starts_with("ffff00ff, error 0\n"));
    let items = nirscope_interop::open(&sandbox.path("a.nscap")).unwrap().items;
    let is_zinks = |item: &&nirscope_interop::Item| matches!(item.compile(), Ok(Compile::Pipeline(own)) if own.device.is_zinks);
    assert!(items.iter().filter(is_zinks).count() == items.len() - 3 && items.len() > 4);
    assert_eq!(sandbox.replay(LAB, &[&"a.nscap"]).expect(0).json()["compiled"], items.len());
}

#[test]
fn a_shader_test_is_read_as_piglit_reads_it() {
    let (sandbox, start) = (Sandbox::new(), "[vertex shader passthrough]\n[fragment shader]\n");
    let sound = "uniform sampler2D a; uniform samplerCube b;\n\
                 void main() { gl_FragColor = texture2D(a, vec2(0)) + textureCube(b, vec3(1)); }\n";
    let broken = "\nvoid main() { missing(); }\n";
    for require in
        ["GLSL >= 1.10", "GL COMPAT >= 3.2\nGLSL >= 1.30", "GL ES >= 2.0\r\nGLSL ES >= 1.00"]
    {
        let sound = if require.contains("ES") {
            format!("precision lowp float;\n{sound}")
        } else {
            sound.into()
        };
        assert_eq!(
            test(&sandbox, require, &format!("{start}{sound}")).expect(0).json()["unchecked"],
            serde_json::json!([])
        );
    }
    let failure = test(&sandbox, "GLSL >= 1.20", &format!("{start}{broken}")).failure();
    assert_eq!(
        (verdict(&failure), &failure["findings"][0]["instruction"]),
        (["api-error", "frontend", "input"], &broken.trim().into())
    );
    test(&sandbox, "GLSL >= 1.20", &format!("{start}{broken}[test]\nlink error")).expect(0);
    test(&sandbox, "GLSL >= 1.20", &format!("{start}{sound}[test]\nlink error")).expect(1);
    for require in ["GLSL >= 9.90", "GL_EXT_not_there", "!GL_ARB_texture_rectangle"] {
        assert_mentions(
            &test(&sandbox, require, &format!("{start}{sound}")).expect(125).json()["skipped"][0]["reason"],
            &["does not offer"],
        );
    }
    let assembly = "[vertex program]\n!!ARBvp1.0\nMOV result.position, vertex.position;\nEND\n";
    assert_eq!(test(&sandbox, "GL >= 1.3", &assembly.repeat(3)).expect(0).json()["compiled"], 3);
}
