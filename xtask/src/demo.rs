//! The README's first command: a real bug of Mesa's, diagnosed on the smallest build that has it.

use std::process::Command;

use anyhow::{Result, ensure};
use nirscope_mesa_build::{Components, Version, get_prefix};
use xtask::lab::FAULTY_VERSION;
use xtask::packages;
use xtask::shell::{self, Profile, root, run};

const SHADER: &str = "examples/transposed-matrix-product.comp";

/// Without a `driver`, it builds the quick form of the Mesa release that has the bug.
pub fn run_demo(driver: Option<String>) -> Result<()> {
    packages::install(&["libvulkan1"])?;
    packages::install_for_mesa(&Version::new(FAULTY_VERSION), &Components::lavapipe())?;
    let nirscope = shell::build_nirscope(Profile::Dev)?;
    let prepare_command = |arguments: &[&str]| {
        eprintln!("\n$ nirscope {}\n", arguments.join(" "));
        let mut command = Command::new(&nirscope);
        command.args(arguments).current_dir(root());
        command
    };

    let driver = driver.unwrap_or_else(|| format!("{FAULTY_VERSION}-quick"));
    if !get_prefix(&driver)?.is_dir() {
        run(&mut prepare_command(&[
            "driver",
            "build",
            "--quick",
            FAULTY_VERSION,
            "--name",
            &driver,
        ]))?;
    }
    let status = prepare_command(&["replay", "--driver", &driver, SHADER]).status()?;
    ensure!(
        status.code() == Some(1),
        "the replay should have found a failure; it ended with {status}"
    );
    Ok(())
}
