//! The same jobs through the command and through Python, as a shader grows tenfold.

use std::process::Stdio;

use anyhow::{Context, Result};

use super::{Bench, race};
use crate::lab;

/// Each with the command's arguments, and the Python that does as much.
const JOBS: [(&str, &str, &str); 5] = [
    (
        "replaying it, with a trace",
        "replay --driver DRIVER SHADER --trace a.nscap",
        "nirscope.replay('SHADER', driver='DRIVER', trace='a.nscap')",
    ),
    ("listing its passes", "show a.nscap c1", "[own.name for own in passes()]"),
    ("printing its NIR", "show a.nscap c1 --step 1 --nir", "str(passes()[0].shader)"),
    ("a pass's diff", "show a.nscap c1 --step 2 --diff", "passes()[1].diff()"),
    (
        "a value's history",
        "show a.nscap c1 --step 1 --value %50",
        "passes()[0].shader.value('%50').history()",
    ),
];

impl Bench<'_> {
    pub fn scripts(&self) -> Result<()> {
        let mut doctor = self.quiet(self.nirscope);
        let findings = doctor.args(["doctor", "--json"]).stdout(Stdio::piped()).output()?.stdout;
        let findings: serde_json::Value = serde_json::from_slice(&findings)?;
        let package = findings["python_path"].as_str().context("doctor names no package")?;

        println!("\n| job | instructions | the command | Python |\n|---|---|---|---|");
        for instructions in [1_000, 10_000] {
            let shader = self.shader(instructions)?;
            let name = shader.file_name().unwrap_or_default().to_string_lossy();
            let fill = |text: &str| text.replace("SHADER", &name).replace("DRIVER", lab::FAULTY);
            for (job, arguments, code) in JOBS {
                let command = || {
                    let mut command = self.quiet(self.nirscope);
                    command.args(fill(arguments).split(' '));
                    Ok(command)
                };
                let python = || {
                    let start =
                        "import nirscope; passes = lambda: nirscope.open('a.nscap')['c1'].passes";
                    let mut python = self.quiet("/usr/bin/python3".as_ref());
                    python
                        .env("PYTHONPATH", package)
                        .arg("-c")
                        .arg(format!("{start}; {}", fill(code)));
                    Ok(python)
                };
                let [command, python] = race([(&command, 0), (&python, 0)])?;
                println!("| {job} | {instructions} | {command:.3} s | {python:.3} s |");
            }
        }
        Ok(())
    }
}
