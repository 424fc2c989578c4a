//! Plants the faults of `lab/faults.toml` in a Mesa source tree, keeping every line's number.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

const SWITCH: &str = r#"({ extern char *lab_getenv(const char *) __asm__("getenv"); const char *f_ = lab_getenv("LAB_FAULT"); f_ && !__builtin_strcmp(f_, "NAME"); })"#;
const EACH_XOR: &str = "if (impl->function->shader->info.stage == MESA_SHADER_COMPUTE) \
                        nir_foreach_block(b_, impl) nir_foreach_instr_safe(i_, b_) if (i_->type \
                        == nir_instr_type_alu && nir_instr_as_alu(i_)->op == nir_op_ixor) { \
                        nir_alu_instr *alu = nir_instr_as_alu(i_); STATEMENTS }";

#[derive(Deserialize)]
struct Fault {
    file: String,
    find: String,
    with: String,
}

/// Starts each time from the files as they were unpacked, and touches only those that change.
pub fn plant(tree: &Path, list: &str) -> Result<()> {
    let mut planted: BTreeMap<String, String> = BTreeMap::new();
    for (name, fault) in toml::from_str::<BTreeMap<String, Fault>>(list)? {
        let original = tree.join(format!("{}.orig", fault.file));
        if !original.exists() {
            fs::copy(tree.join(&fault.file), &original)
                .with_context(|| format!("{name}: no {}", fault.file))?;
        }
        let text = planted.entry(fault.file.clone()).or_insert(fs::read_to_string(&original)?);
        let matches = text.matches(&fault.find).count();
        ensure!(matches == 1, "{name}: {matches} matches in {}", fault.file);
        *text = text.replace(&fault.find, &fault.expand(&name));
    }
    for (file, text) in planted {
        if fs::read_to_string(tree.join(&file))? != text {
            fs::write(tree.join(file), text)?;
        }
    }
    Ok(())
}

impl Fault {
    fn expand(&self, name: &str) -> String {
        let with = self.with.replace('\n', " ");
        let with = match with.strip_suffix(')').and_then(|with| with.split_once("EACH_XOR(")) {
            Some((before, statements)) => {
                format!("{before}{}", EACH_XOR.replace("STATEMENTS", statements))
            }
            None => with,
        };
        with.replace("FAULT", &SWITCH.replace("NAME", name)).replace("SAME", &self.find)
    }
}
