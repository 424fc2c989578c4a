//! What following passes costs on a release build, beside the same build without its debug info.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use nirscope_hw::Driver;

use super::{Bench, race, row};
use crate::lab;
use crate::shell::{self, root};

impl Bench<'_> {
    pub fn release(&self) -> Result<()> {
        let script = r#"mkdir stripped split packed && strip -o stripped/$1 "$0" &&
            objcopy --only-keep-debug "$0" split/debug && objcopy --compress-debug-sections split/debug packed/debug &&
            for own in split packed; do objcopy --add-gnu-debuglink=$own/debug stripped/$1 $own/$1; done"#;
        let (whole, name) = (&Driver::find(lab::RELEASE)?.vulkan[0], "libvulkan_lvp.so");
        shell::run(
            Command::new("sh").args(["-c", script]).arg(whole).arg(name).current_dir(self.scratch),
        )?;
        let replay = |folder: &str, input: &Path, options: &[&str]| {
            let mut command = self.quiet(self.nirscope);
            command
                .args(["replay", "-j1", "--driver", &format!("{folder}/{name}")])
                .args(options)
                .arg(input);
            Ok(command)
        };

        let shader = self.scratch.join("plain.spv");
        let source = root().join("tests/cases/plain.comp");
        shell::run(
            self.quiet("glslangValidator".as_ref()).arg("-V").arg(source).arg("-o").arg(&shader),
        )?;
        let [stripped, split, packed] = race([
            (&|| replay("stripped", &shader, &[]), 0),
            (&|| replay("split", &shader, &[]), 0),
            (&|| replay("packed", &shader, &[]), 0),
        ])?;
        row(
            "a release with its debug info split off, one small shader",
            split,
            "stripped",
            stripped,
        );
        row("the same, with that compressed", packed, "stripped", stripped);

        let Ok(archive) = shell::shared().map(|shared| shared.join("corpus/ncnn.foz")) else {
            println!("\nTracing a release was not timed: it needs the corpus in ../shared.");
            return Ok(());
        };
        // LLVM takes seconds over each of the largest.
        let jobs = [
            ("--backend=never", &[][..], "ncnn's 63 pipelines on it, without the back end"),
            (
                "--backend=always",
                &["--only=c1,c2,c3,c4,c5,c6,c7,c8"],
                "eight of them, with the back end",
            ),
        ];
        for (backend, only, what) in jobs {
            let [stripped, traced] = race([
                (&|| replay("stripped", &archive, &[&[backend], only].concat()), 0),
                (
                    &|| {
                        replay(
                            "split",
                            &archive,
                            &[&[backend, "--trace=release.nscap"], only].concat(),
                        )
                    },
                    0,
                ),
            ])?;
            row(&format!("tracing {what}"), traced, "stripped", stripped);
        }
        Ok(())
    }
}
