//! The tasks that link the product's crates. `cargo xtask` builds and runs them.

mod bench;
mod picture;
mod tables;

use anyhow::Result;
use clap::Parser;
use xtask::{lab, packages, shell};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    Bench {
        /// [default: all]
        only: Vec<bench::Part>,
    },
    Picture,
    Tables,
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Bench { only } => bench::run(&only),
        Task::Picture => picture::run(),
        Task::Tables => tables::write(),
    }
}
