//! Bisecting a history of Mesa's own source, with real builds.

use nirscope_hw::build::{Source, Steps, unpack};

use crate::support::history::History;
use crate::support::*;

/// Half of them are no part of lavapipe.
const FILES: &[&str] = &[
    "src/compiler/nir/nir_opt_sink.c",
    "docs/index.rst",
    "src/util/u_debug.c",
    "src/intel/vulkan/anv_device.c",
];

#[test]
#[ignore = "cargo xtask acceptance --applications"]
fn the_commit_that_brings_a_fault_into_mesa_is_found() {
    let mut sandbox = Sandbox::new();
    let (cache, folder, mixer) = (sandbox.path("cache"), sandbox.path("mesa"), case("mixer.comp"));
    let Ok(Source::Tarball(tarball)) = Source::Release("25.0.7".into()).fetch() else {
        panic!("there is no source of Mesa")
    };
    unpack(&tarball, &folder, &Steps::new(&sandbox.path("unpack.log")).unwrap()).unwrap();
    sandbox.set("XDG_CACHE_HOME", &cache);
    let mut history = History::new(&sandbox, &folder);

    let phis = (
        "src/compiler/nir/nir_opt_remove_phis.c",
        "!nir_block_dominates(def->parent_instr->block, block->imm_dom)",
        "false",
    );
    let select = (
        "src/compiler/nir/nir_opt_peephole_select.c",
        "src->pred == then_block ? 1 : 2",
        "src->pred == then_block ? 2 : 1",
    );
    // The failure is then in the back end, and names no file.
    let shift = (
        "src/gallium/auxiliary/gallivm/lp_bld_nir.c",
        "lp_build_shr(uint_bld, src[0], src[1]);",
        "lp_build_shr(get_int_bld(bld_base, false, src_bit_size[0]), src[0], src[1]);",
    );
    for ((file, sound, faulty), stage, most) in [
        (phis, "nir_opt_remove_phis", 3),
        (select, "nir_opt_peephole_select", 3),
        (shift, "backend", 8),
    ] {
        history.git(&["checkout", "-q", "-f", "-B", "main", &history.first]);
        history.fill(17, FILES);
        history.stumble(FILES[0], FILES);
        let culprit = history.merge(FILES, |history| {
            history.fill(3, &["src/util/u_math.c"]);
            history.edit(file, "the culprit", |text| text.replace(sound, faulty))
        });
        history.fill(36, FILES);

        let mut bisect = sandbox.command(env!("CARGO_BIN_EXE_nirscope"));
        let output = bisect
            .args([
                "bisect",
                "commits",
                "--json",
                "--source=mesa",
                "--bad=main",
                "--good",
                &history.first,
            ])
            .arg(&mixer)
            .output()
            .unwrap();
        let found: serde_json::Value = serde_json::from_slice(&output.stdout)
            .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)));
        assert_eq!([&found["first_bad"], &found["failures"][0]["stage"]], [&culprit, stage]);
        let tried = found["tested"]
            .as_array()
            .unwrap()
            .iter()
            .skip(2)
            .filter(|own| own["verdict"] != "skip")
            .count();
        println!("{stage}: {} builds with the ends, {tried} of them judged", found["builds"]);
        assert!(tried <= most, "{found:#}");

        if stage == "nir_opt_remove_phis" {
            // Its tree and its build folder serve git too, which saves building Mesa again.
            let home = std::fs::read_dir(cache.join("nirscope/bisections"))
                .unwrap()
                .next()
                .unwrap()
                .unwrap()
                .path();
            let git = |arguments: &[&str]| {
                history.git(&[&["-C", home.join("tree").to_str().unwrap()], arguments].concat())
            };
            git(&["bisect", "start", &history.git(&["rev-parse", "main"]), &history.first]);
            let log = git(&[
                "bisect",
                "run",
                env!("CARGO_BIN_EXE_nirscope"),
                "bisect",
                "step",
                "--driver=../build",
                mixer.to_str().unwrap(),
            ]);
            println!("git bisect: {} builds", log.matches("running ").count());
            assert!(log.contains(&format!("{culprit} is the first bad commit")), "{log}");
            git(&["bisect", "reset"]);
        }
    }
}
