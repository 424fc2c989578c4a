//! The terminal interface: a compile, pass by pass.
//!
//! An [`App`] takes events and draws into a buffer, and knows no terminal. It holds no logic about
//! NIR; that is in the views. Whatever takes time with the size of a shader runs in a [`slot`], so
//! that a key is always answered within a frame.

#![forbid(unsafe_code)]

mod app;
mod draw;
mod input;
mod loading;
mod navigation;
mod page;
mod side_panes;
mod slot;
mod terminal;

pub use app::{App, Update};
pub use ratatui;
pub use terminal::run;
