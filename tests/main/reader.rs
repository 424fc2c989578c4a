//! Our reading of Mesa's memory against Mesa's own printer.

use crate::support::mesa_log::{assert_agreement, assert_agreement_with};
use crate::support::*;

#[test]
fn snapshots_agree_with_mesa_on_vulkan_shaders() {
    for driver in [LAB, NEWEST] {
        for shader in ["mixer.comp", "variety.comp"] {
            let (dumps, _) = assert_agreement(&mut Sandbox::new(), driver, &case(shader));
            assert!(dumps > 20, "{dumps} dumps of {shader} on {driver}");
        }
    }
}

#[test]
#[ignore = "cargo xtask test --matrix"]
fn snapshots_agree_with_an_old_unoptimised_mesa_and_with_one_that_clang_optimised() {
    for driver in ["lab-22", "lab-clang"] {
        for shader in ["mixer.comp", "variety.comp"] {
            let (dumps, _) = assert_agreement_with(
                &mut mesa_log::sandbox_for(driver),
                driver,
                &[&"--backend=never"],
                &case(shader),
            );
            assert!(dumps > 20, "{dumps} dumps of {shader} on {driver}");
        }
        let module = case("invalid/bitcast-width.spvasm");
        let failure = Sandbox::new().replay(driver, &[&module]).failure();
        assert_eq!([&failure["blame"], &failure["symptom"]["stage"]], ["input", "spirv_to_nir"]);
    }
    // A real fault, which Mesa 22 finds too if it is asked to check dominance.
    let failure = Sandbox::new().replay("lab-22", &[&case("variety.comp")]).failure();
    assert_eq!(failure["signature"], "nir-validation/nir_lower_fp16_casts/dominance");

    let sandbox = Sandbox::new();
    sandbox.replay("lab-22", &[&"--trace=t.nscap", &case("mixer.comp")]).expect(0);
    let passes = sandbox.words(&["show", "t.nscap", "c1", "--json"]).json()["passes"].take();
    let last = passes.as_array().unwrap().last().unwrap()["step"].to_string();
    let nir = sandbox.words(&["show", "t.nscap", "c1", "--step", &last]).stdout;
    assert_mentions(&nir.into(), &["32 r", " = decl_reg"]);
    let unevaluated = Sandbox::new().bisect("lab-22", &[&case("mixer.comp")]).expect(125).json();
    assert_mentions(&pluck(&unevaluated["unchecked"], "reason"), &["before Mesa 23.2"]);

    let mut sandbox = Sandbox::new();
    let report =
        sandbox.set("LAB_FAULT", "undominated-use").replay("lab-clang", &[&case("mixer.comp")]);
    assert_eq!(report.failure()["signature"], "nir-validation/nir_opt_remove_phis/dominance");
}

#[test]
fn snapshots_agree_with_mesa_on_opencl_kernels() {
    for kernel in ["rotate-char.cl", "variety.cl"] {
        let (dumps, _) = assert_agreement(&mut Sandbox::new(), LAB, &case(kernel));
        assert!(dumps > 20, "{dumps} dumps of {kernel}");
    }
}
