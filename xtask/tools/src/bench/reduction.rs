//! Reducing a module, beside spirv-reduce.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use anyhow::Result;

use super::{Bench, race, row};
use crate::shell::{self, root};

impl Bench<'_> {
    pub fn reduction(&self) -> Result<()> {
        let application = shell::build_c("tests/apps/vulkan.c", "-lvulkan")?;
        let count = |name: &str| {
            let words = nirscope_spirv::words(&fs::read(self.scratch.join(name))?);
            anyhow::Ok(nirscope_spirv::Module::new(&words).instructions.len())
        };
        for (shader, fault, pass) in [
            ("mixer.comp", "undominated-use", "nir_opt_remove_phis"),
            ("evaluated/calls.comp", "undominated-use", "nir_opt_remove_phis"),
            ("mixer.comp", "scalar-bit-size", "nir_lower_alu_to_scalar"),
        ] {
            let source = root().join("tests/cases").join(shader);
            let test = self.scratch.join("test");
            shell::run(
                self.quiet("glslangValidator".as_ref()).args(["-V", "-o", "whole.spv"]).arg(source),
            )?;
            fs::write(
                &test,
                format!(
                    "#!/bin/sh\n\"$APPLICATION\" \"$1\" 2>&1 | grep -q 'failed after {pass}'\n"
                ),
            )?;
            fs::set_permissions(&test, PermissionsExt::from_mode(0o755))?;
            let ours = || {
                let mut command = self.ours(&["reduce", "whole.spv", "-o", "ours.spv"]);
                command.env("LAB_FAULT", fault);
                Ok(command)
            };
            let theirs = || {
                let mut command = self.peer("spirv-reduce");
                command.args([
                    "whole.spv",
                    "-o",
                    "theirs.spv",
                    "--step-limit=10000",
                    "--",
                    "./test",
                ]);
                command.env("LAB_FAULT", fault).env("APPLICATION", &application);
                Ok(command)
            };
            let [ours, theirs] = race([(&ours, 0), (&theirs, 0)])?;
            let job = format!(
                "{shader} under `{fault}`, from {} instructions to {}",
                count("whole.spv")?,
                count("ours.spv")?
            );
            row(&job, ours, &format!("spirv-reduce, to {}", count("theirs.spv")?), theirs);
        }
        Ok(())
    }
}
