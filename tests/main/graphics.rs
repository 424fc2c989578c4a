//! Every stage and every kind of pipeline.

mod neighbors;

use nirscope_format::{Compile, Pipeline};

use crate::support::*;

/// Records the application, and returns how many compiles it counted itself.
fn record(sandbox: &Sandbox) -> usize {
    let application = sandbox.build_c("tests/apps/graphics.c", "-lvulkan");
    let [a, b, c, d, e] = ["vert", "frag", "mesh", "rgen", "rmiss"]
        .map(|stage| sandbox.spirv(&format!("stages/shade.{stage}")));
    sandbox
        .nirscope(&[
            &"capture",
            &"--driver",
            &LAB,
            &"-o",
            &"a.nscap",
            &application,
            &a,
            &b,
            &c,
            &d,
            &e,
        ])
        .expect(0)
        .stdout
        .trim()
        .parse()
        .unwrap()
}

fn pipelines(sandbox: &Sandbox, file: &str) -> Vec<Pipeline> {
    let items = nirscope_interop::open(&sandbox.path(file)).unwrap().items;
    items
        .iter()
        .map(
            |item| {
                if let Ok(Compile::Pipeline(own)) = item.compile() { own } else { panic!("{file}") }
            },
        )
        .collect()
}

fn items(list: &serde_json::Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|own| own["item"].as_str().unwrap()).collect()
}

#[test]
fn every_kind_of_pipeline_is_recorded_and_replayed() {
    let sandbox = Sandbox::new();
    let count = record(&sandbox);
    for driver in [LAB, NEWEST, STOCK] {
        let report = sandbox.replay(driver, &[&"--backend=never", &"a.nscap"]).expect(0).json();
        assert_eq!([&report["compiles"], &report["compiled"]], [count; 2]);
    }
    let all = pipelines(&sandbox, "a.nscap");
    assert!(all.iter().all(|own| own.unrecorded().is_empty()));
    assert_eq!([all[6].libraries.len(), all[11].libraries.len()], [4, 1]);
    let stated =
        |name| all[0].structures().map(|own| own.values(name)).find(|values| !values.is_empty());
    assert_eq!(
        [stated("pSampleMask"), stated("samples"), stated("stride")],
        [Some(&[7][..]), Some(&[4]), Some(&[16])]
    );
}

#[test]
fn a_draw_is_made_up_for_the_back_end_of_each() {
    let mut sandbox = Sandbox::new();
    record(&sandbox);
    let report = sandbox
        .set("LAB_FAULT", "backend-assertion")
        .replay(LAB, &[&"--keep-going", &"a.nscap"])
        .expect(1)
        .json();
    // The rest are libraries.
    assert_eq!(items(&report["failures"]), ["c1", "c2", "c7", "c8", "c9", "c10", "c12"]);
    assert!(
        report["failures"]
            .as_array()
            .unwrap()
            .iter()
            .all(|failure| verdict(failure) == ["assertion", "backend", "driver"])
    );
}

#[test]
fn a_bare_shader_of_any_stage_reaches_the_back_end() {
    let stages = ["frag", "geom", "mesh", "rgen", "rmiss", "task", "tesc", "tese", "vert"];
    let mut sandbox = Sandbox::new();
    let clean = sandbox.replay(LAB, &[&"--keep-going", &case("stages")]).json();
    // With LLVM 15's typed pointers, llvmpipe makes invalid IR for every mesh shader. That is a
    // failure of shade.mesh, and not of shade.task, whose mesh shader is generated.
    for unchecked in clean["unchecked"].as_array().unwrap() {
        assert_eq!([&unchecked["item"], &unchecked["stage"]], ["c6", "backend"]);
        assert_mentions(&unchecked["reason"], &["the mesh shader that nirscope generated"]);
    }
    for failure in clean["failures"].as_array().unwrap() {
        assert_eq!(failure["signature"], "backend-error/backend/llvm-verifier");
        assert_eq!(failure["subject"], "mesh shader main");
        assert_mentions(&failure["messages"], &["does not match function signature"]);
    }
    sandbox.set("LAB_FAULT", "backend-assertion");
    for_each_case(stages, |stage| {
        let failure = sandbox.replay(LAB, &[&case(&format!("stages/shade.{stage}"))]).failure();
        assert_eq!(verdict(&failure), ["assertion", "backend", "driver"], "{stage}");
    });
}

#[test]
fn a_fault_in_a_fragment_shader_is_diagnosed_and_reduced() {
    let mut sandbox = Sandbox::new();
    record(&sandbox);
    let failure = sandbox.set("LAB_FAULT", "undominated-use").replay(LAB, &[&"a.nscap"]).failure();
    assert_eq!(
        [&failure["signature"], &failure["subject"]],
        ["nir-validation/nir_opt_remove_phis/dominance", "fragment shader main"]
    );
    let shown = sandbox.words(&["show", "--driver", LAB, "a.nscap", "--spirv"]);
    assert!(shown.expect(0).stdout.contains("OpEntryPoint Fragment"));

    let reduced =
        sandbox.report("reduce", LAB, &[&"a.nscap", &"-o", &"small.spv"]).expect(0).json();
    assert!(
        2 * reduced["instructions_after"].as_u64().unwrap()
            < reduced["instructions_before"].as_u64().unwrap()
    );
    assert_eq!(sandbox.replay(LAB, &[&"small.spv"]).failure()["signature"], failure["signature"]);
}

#[test]
fn pipelines_come_back_from_an_archive_as_they_went_in() {
    let sandbox = Sandbox::new();
    record(&sandbox);
    sandbox
        .words(&["export", "a.nscap", "--only=c1,c2,c3,c4,c5,c6,c7,c11,c12", "-o", "a.foz"])
        .expect(0);
    let mut recorded = pipelines(&sandbox, "a.nscap");
    recorded.drain(7..10);
    let essence = |whole: &Pipeline| {
        Vec::from_iter(whole.parts().into_iter().map(|own| Pipeline {
            device: Default::default(),
            libraries: Vec::new(),
            ..own.clone()
        }))
    };
    assert_eq!(
        Vec::from_iter(pipelines(&sandbox, "a.foz").iter().map(essence)),
        Vec::from_iter(recorded.iter().map(essence))
    );
    assert_eq!(sandbox.replay(LAB, &[&"a.foz"]).expect(0).json()["compiled"], 9);
}
