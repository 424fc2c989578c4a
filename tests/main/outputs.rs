//! Files that commands write: none replaces a file of the user's.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::*;

const REFUSAL: &str = "is not an unchanged earlier output";

#[test]
fn a_junit_report_replaces_only_a_junit_report() {
    let sandbox = Sandbox::new();
    let module = fs::read(sandbox.spirv("plain.comp")).unwrap();
    let capture = fs::read(root().join("examples/bit-size.nscap")).unwrap();
    let foreign = b"<?xml version=\"1.0\"?>\n<testsuites name=\"pytest\"/>".to_vec();
    sandbox.write("input.spv", &module);
    for_each_case(
        [("g1.spv", module), ("other.nscap", capture), ("a.xml", foreign)],
        |(name, content)| {
            let path = sandbox.write(name, &content);
            let finished =
                sandbox.words(&["replay", "--driver", LAB, "--junit", name, "input.spv"]);
            assert!(finished.refusal().contains(REFUSAL), "{name}");
            assert!(fs::read(path).unwrap() == content, "{name} changed");
        },
    );
    for _ in 0..2 {
        sandbox.words(&["replay", "--driver", LAB, "--junit", "new.xml", "input.spv"]).expect(0);
    }
    let device = sandbox.words(&["replay", "--junit", "/dev/null", "input.spv"]);
    assert!(device.refusal().ends_with("it is not a regular file"));
}

#[test]
fn an_export_replaces_only_an_unchanged_earlier_export() {
    let mut sandbox = Sandbox::new();
    let cache = sandbox.path("cache");
    sandbox.set("LAB_FAULT", "scalar-bit-size").set("XDG_CACHE_HOME", cache);
    let (driver, input) = (nirscope_hw::build::get_prefix(LAB).unwrap(), case("mixer.comp"));
    for_each_case(["README.md", "test.amber", "shader.spv", "cache.foz", "app.nscap"], |name| {
        let export = |command: &str| {
            sandbox.nirscope(&[&command, &"--driver", &driver, &input, &"-o", &name])
        };
        let path = sandbox.write(name, "the user's");
        assert!(export("export").refusal().contains(REFUSAL), "{name}");
        assert!(export("reduce").refusal().contains(REFUSAL), "{name}");
        assert_eq!(fs::read_to_string(&path).unwrap(), "the user's");

        fs::remove_file(&path).unwrap();
        export("export").expect(0);
        export("export").expect(0);
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600, "{name}");

        sandbox.write(name, [fs::read(&path).unwrap(), b"# edited\n".into()].concat());
        assert!(export("export").refusal().contains(REFUSAL), "{name}");
    });
}

#[test]
fn a_damaged_probe_in_the_cache_is_repaired() {
    let mut sandbox = Sandbox::new();
    let (cache, driver) = (sandbox.path("cache"), nirscope_hw::build::get_prefix(LAB).unwrap());
    sandbox.set("XDG_CACHE_HOME", &cache).set("LAB_FAULT", "scalar-bit-size");
    let find_stage = || {
        sandbox.replay(driver.to_str().unwrap(), &[&case("mixer.comp")]).failure()["stage"].take()
    };
    assert_eq!(find_stage(), "nir_lower_alu_to_scalar");
    let directory =
        fs::read_dir(cache.join("nirscope/libraries")).unwrap().next().unwrap().unwrap();
    let probe = directory.path().join(nirscope_replayer::Tools::PROBE);
    let original = fs::read(&probe).unwrap();
    for damaged in [original[..1000].to_vec(), vec![0; original.len()]] {
        fs::write(&probe, damaged).unwrap();
        assert_eq!(find_stage(), "nir_lower_alu_to_scalar");
        assert!(fs::read(&probe).unwrap() == original);
    }
}
