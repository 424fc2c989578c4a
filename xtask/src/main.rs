//! Development tasks. Each installs what it needs.

mod demo;
mod generate;
mod wheel;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use xtask::shell::{self, cargo, run};
use xtask::{lab, packages};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Compile a shader that hits a real Mesa bug, and print the diagnosis
    Demo {
        /// The name of a built Mesa 25.0.7 [default: build the smallest one]
        #[arg(long)]
        driver: Option<String>,
    },
    /// Run the tests
    Test {
        /// Also on builds of Mesa that CI has no time for
        #[arg(long)]
        matrix: bool,
        /// Passed to `cargo test`
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Run the checks that need the corpus in ../shared
    Acceptance {
        /// Also real applications and piglit's tests, which it installs, and bisections of Mesa's
        /// source
        #[arg(long)]
        applications: bool,
        /// The checks on builds of Mesa that CI has no time for
        #[arg(long)]
        matrix: bool,
    },
    /// Time nirscope beside its peers
    Bench {
        /// [default: all]
        only: Vec<String>,
    },
    /// Write the example trace, and the README's picture of it
    Picture,
    /// Build the drivers that the tests use: Mesa 25.0.7 with planted faults, and lavapipe 26
    Lab,
    /// Build a wheel of the command and the Python package
    Wheel {
        #[arg(default_value = "target/wheels")]
        output_directory: PathBuf,
        /// Pack this command, and build none
        #[arg(long)]
        command: Option<PathBuf>,
    },
    /// Write the opcode tables that printed NIR is read with, from the lab's drivers
    Tables,
    /// Write the generated sources
    Generate {
        /// Only check that they are up to date
        #[arg(long)]
        check: bool,
    },
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Demo { driver } => demo::run_demo(driver),
        Task::Test { matrix, mut arguments } => {
            lab::build_all()?;
            let mut tests = cargo("test");
            if matrix {
                lab::build_matrix()?;
                tests.env("VALIDATION_LAYER_DIRECTORY", packages::install_validation_layer()?);
                arguments.extend(["--", "--include-ignored"].map(Into::into));
            }
            run(tests.arg("--no-fail-fast").args(arguments))
        }
        Task::Acceptance { applications, matrix } => {
            shell::shared()?;
            lab::build_all()?;
            let mut tests = cargo("test");
            tests.args(["--test", "acceptance"]).env("NEWER_GDB", packages::newer_gdb()?);
            if applications {
                packages::install(&[
                    "clpeak",
                    "glmark2-x11",
                    "gstreamer1.0-gl",
                    "gstreamer1.0-plugins-base",
                    "gstreamer1.0-tools",
                    "piglit",
                    "vulkan-tools",
                    "xauth",
                    "xvfb",
                ])?;
                tests.env("APPLICATIONS", packages::applications()?);
            }
            if matrix {
                lab::build_matrix()?;
            }
            run(tests.arg("--").args(match (applications, matrix) {
                (false, false) => &[][..],
                (false, true) => &["--include-ignored", "matrix"],
                (true, false) => &["--include-ignored", "--skip", "matrix"],
                (true, true) => &["--include-ignored"],
            }))
        }
        Task::Bench { only } => run_tool("bench", &only),
        Task::Picture => run_tool("picture", &[]),
        Task::Wheel { output_directory, command } => wheel::build(command, &output_directory),
        Task::Tables => run_tool("tables", &[]),
        Task::Lab => lab::build_all(),
        Task::Generate { check } => generate::run(check),
    }
}

fn run_tool(task: &str, arguments: &[String]) -> Result<()> {
    run(cargo("run").args(["--package", "xtask-tools", "--", task]).args(arguments))
}
