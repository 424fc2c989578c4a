//! The command, end to end.

#[path = "../support/mod.rs"]
mod support;

mod applications;
mod bisecting;
mod debuggers;
mod diagnoses;
mod dispatches;
mod drivers;
mod evaluating;
mod explaining;
mod fixtures;
mod fuzzing;
mod graphics;
mod inputs;
mod install;
mod levels;
mod manual;
mod opcodes;
mod opengl;
mod outputs;
mod pastes;
mod programs;
mod python;
mod reader;
mod reducing;
mod replaying;
mod screens;
mod showing;
mod suggestions;
mod sweeps;
mod terminal;
