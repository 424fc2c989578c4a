//! `driver`, and the ways to name one.

use nirscope_hw::build;

use crate::support::*;

#[test]
fn drivers_are_listed_with_their_levels() {
    let listed = Sandbox::new().nirscope(&[&"driver", &"list", &"--json"]).expect(0).json();
    let find = |name: &str| {
        listed["drivers"].as_array().unwrap().iter().find(|driver| driver["name"] == name).unwrap()
    };
    assert_eq!(find(LAB)["version"], "25.0.7");
    let list_field = |name, field| pluck(&find(name)["libraries"], field);
    assert_eq!(list_field(LAB, "api"), serde_json::json!(["Vulkan", "Vulkan", "OpenCL", "OpenGL"]));
    assert_eq!(list_field(LAB, "level"), serde_json::Value::from(["asserts"; 4]));
    assert_eq!(list_field("system", "level")[0], "plain");
}

#[test]
fn a_driver_is_named_by_its_prefix_its_build_folder_or_its_icd_file() {
    let mut sandbox = Sandbox::new();
    let (module, prefix) = (sandbox.spirv("mixer.comp"), build::get_prefix(LAB).unwrap());
    let names = [
        build::get_driver_directory(LAB).unwrap().join("build"),
        prefix.join("share/vulkan/icd.d/lvp_icd.x86_64.json"),
        prefix.clone(),
    ];
    // The user's own choice of driver must not win over ours.
    sandbox.set("VK_DRIVER_FILES", "/usr/share/vulkan/icd.d").set("LAB_FAULT", "scalar-bit-size");
    for name in names {
        assert_eq!(
            sandbox.replay(name.to_str().unwrap(), &[&module]).failure()["stage"],
            "nir_lower_alu_to_scalar"
        );
    }
    let rusticl = prefix.join("etc/OpenCL/vendors/rusticl.icd");
    assert_eq!(
        sandbox
            .set("LAB_FAULT", "")
            .replay(rusticl.to_str().unwrap(), &[&case("stale-metadata.cl")])
            .failure()["kind"],
        "assertion"
    );

    assert!(sandbox.replay("nonesuch", &[&module]).refusal().contains("driver list"));
    assert!(
        sandbox.replay(".", &[&module]).refusal().contains("no Vulkan, OpenCL or OpenGL driver")
    );
}

#[test]
fn a_build_names_what_is_missing_before_it_starts() {
    let mut sandbox = Sandbox::new();
    assert!(sandbox.nirscope(&[&"driver", &"build", &"."]).refusal().contains("no VERSION file"));
    assert!(
        sandbox.nirscope(&[&"driver", &"build", &"latest"]).refusal().contains("version number")
    );

    sandbox.write("VERSION", "25.0.7\n");
    let cache = sandbox.path("cache");
    let finished = sandbox.set("XDG_CACHE_HOME", &cache).run(
        "env",
        &[&"PATH=/nowhere", &env!("CARGO_BIN_EXE_nirscope"), &"driver", &"build", &"."],
    );
    assert_mentions(
        &finished.expect(2).stderr.as_str().into(),
        &["apt install", "ninja-build", "meson", "cargo install --locked bindgen-cli"],
    );
    assert!(!cache.exists());
}

#[test]
fn libclc_is_kept_for_the_next_start_of_a_driver() {
    let (mut sandbox, prefix) = (Sandbox::new(), build::get_prefix(LAB).unwrap());
    let cache = sandbox.path("cache");
    let kernel = sandbox.write("a.cl", "kernel void k(global int *out) { *out = 1; }");
    sandbox.set("XDG_CACHE_HOME", &cache);
    sandbox.nirscope(&[&"replay", &"--driver", &prefix, &"--backend=never", &kernel]).expect(0);
    let large = sandbox
        .run("find", &[&cache.join("nirscope/libclc"), &"-mindepth", &"4", &"-size", &"+200k"]);
    assert_eq!(large.expect(0).stdout.lines().count(), 1);
}

#[test]
fn a_library_that_an_icd_file_names_alone_is_found_as_the_linker_finds_it() {
    let mut sandbox = Sandbox::new();
    let kernel = sandbox.write("a.cl", "kernel void k(global int *out) { *out = 1; }");
    sandbox.write("own.icd", "libRusticlOpenCL.so.1\n");
    sandbox.set("LD_LIBRARY_PATH", build::get_prefix(LAB).unwrap().join("lib"));
    // A bisection refuses any library but the driver's own.
    sandbox.nirscope(&[&"bisect", &"step", &"--driver", &"own.icd", &kernel]).expect(0);
}

#[test]
fn an_opencl_loader_that_takes_no_layers_is_replaced_or_named() {
    let mut sandbox = Sandbox::new();
    let mut loader = std::fs::read(&nirscope_hw::library_copies("libOpenCL.so.1")[0]).unwrap();
    let variable = regex::bytes::Regex::new("OPENCL_LAYERS").unwrap();
    loader = variable.replace_all(&loader, b"NOTHING_KNOWN").into();
    let loader = sandbox.write("libOpenCL.so.1", loader);
    assert_loader_is_overcome(&mut sandbox, &loader);
}

#[test]
fn an_unknown_gpu_is_refused_with_the_names_that_the_shim_accepts() {
    // Mesa 26 has navi33, and the lab's shim does not.
    for_each_case(["gfx1100", "navi33"], |gpu| {
        let finished =
            Sandbox::new().replay(LAB, &[&format!("--target=radv:{gpu}"), &case("plain.comp")]);
        let (_, names) = finished.refusal().split_once(" accepts: ").unwrap();
        let names = Vec::from_iter(names.split(", "));
        assert_eq!(
            [gpu, "navi21", "navi31"].map(|name| names.contains(&name)),
            [false, true, true]
        );
    });
}

#[test]
fn a_virtual_environment_on_path_does_not_hide_the_systems_python() {
    let mut sandbox = Sandbox::new();
    sandbox.run("/usr/bin/python3", &[&"-m", &"venv", &"--without-pip", &"venv"]).expect(0);
    let path = format!("{}:{}", sandbox.path("venv/bin").display(), std::env::var("PATH").unwrap());
    sandbox.set("PATH", &path);

    let lldb = sandbox.words(&[
        "lldb",
        "--no-lldbinit",
        "-b",
        "-o",
        "help nir",
        "-o",
        "platform shell printenv PATH",
    ]);
    assert_eq!(lldb.expect(0).stderr, "");
    assert_eq!(lldb.stdout.lines().last(), Some(path.as_str()));

    // The requirements are met, so the build gets as far as the missing meson.build.
    let cache = sandbox.path("cache");
    sandbox.write("VERSION", "25.0.7\n");
    let build = sandbox.set("XDG_CACHE_HOME", cache).words(&["driver", "build", "--quick", "."]);
    let lines = Vec::from_iter(build.expect(2).stderr.lines());
    assert!(lines[0].starts_with("Building Mesa 25.0.7 will take about "), "{lines:?}");
    assert_eq!(lines[2], "error: Configuring failed:");
}
