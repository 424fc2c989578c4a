//! Embeds a dependency's shared library in an executable.
//!
//! `cargo install` copies only executables, and stable Cargo has no artifact dependencies. A
//! dependency whose crate types are `rlib` and `cdylib` is compiled once into both, side by side,
//! and Cargo names the `rlib` on the compiler's command line.

use std::hash::{DefaultHasher, Hasher};
use std::path::PathBuf;
use std::{env, fs};

use proc_macro::{Literal, TokenStream};

/// `include_cdylib!(crate_name)` expands to the library's bytes and a hash of them: `(&[u8], u64)`.
#[proc_macro]
pub fn include_cdylib(input: TokenStream) -> TokenStream {
    let crate_name = input.to_string();
    let code = match find_rlib(&crate_name).map(|rlib| rlib.with_extension("so")) {
        Some(library) => match fs::read(&library) {
            Ok(bytes) => {
                let mut hasher = DefaultHasher::new();
                hasher.write(&bytes);
                let path = Literal::string(&library.to_string_lossy());
                format!("(include_bytes!({path}).as_slice(), {}_u64)", hasher.finish())
            }
            Err(error) => {
                let message = format!("cannot read {}: {error}", library.display());
                format!("compile_error!({})", Literal::string(&message))
            }
        },
        // `cargo check` and rust-analyzer build no libraries. A build that does reach code
        // generation fails on this constant.
        None => format!(
            "{{ fn fail<T>() -> T {{ const {{ panic!(\"{crate_name} is not an rlib dependency\") }} }} \
             fail::<(&'static [u8], u64)>() }}"
        ),
    };
    code.parse().expect("the expansion is valid Rust")
}

/// Reads `--extern CRATE_NAME=PATH` from the command line of the rustc that is expanding the macro.
fn find_rlib(crate_name: &str) -> Option<PathBuf> {
    let prefix = format!("{crate_name}=");
    env::args_os().find_map(|argument| {
        let path = argument.to_str()?.strip_prefix(&prefix)?;
        path.ends_with(".rlib").then(|| path.into())
    })
}
