//! Gives a driver in this process the driconf options that a compile was written for.

use std::ffi::c_char;
use std::sync::{LazyLock, Mutex, PoisonError};

const EXECUTABLE_VARIABLE: &str = "MESA_DRICONF_EXECUTABLE_OVERRIDE";
const ASSIGNMENT_SIZE: usize = 512;

/// shader-db's `run` sets these, and the shaders in its format rely on them.
const SHADER_DB_OPTIONS: [(&str, &str); 3] = [
    ("allow_glsl_extension_directive_midshader", "true"),
    ("shader_precompile", "true"),
    ("ST_DEBUG", "precompile"),
];

/// The variables that the user set, which take precedence.
static INHERITED: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let names = SHADER_DB_OPTIONS.iter().map(|&(name, _)| name).chain([EXECUTABLE_VARIABLE]);
    names.filter(|name| std::env::var_os(name).is_some()).collect()
});

/// Mesa keeps the pointer from its first `getenv` of the executable's name, so a later name has to
/// be written to the same address.
static EXECUTABLE_ASSIGNMENT: Mutex<[u8; ASSIGNMENT_SIZE]> = Mutex::new([0; ASSIGNMENT_SIZE]);

/// Applies to the Vulkan instances and EGL displays that are initialized afterwards. An empty
/// `executable` matches no application.
pub fn set_executable(executable: &str) {
    if INHERITED.contains(&EXECUTABLE_VARIABLE) {
        return;
    }
    let name = if executable.is_empty() { "nirscope" } else { executable };
    let text = format!("{EXECUTABLE_VARIABLE}={name}");
    let length = text.len().min(ASSIGNMENT_SIZE - 1);
    let mut assignment = EXECUTABLE_ASSIGNMENT.lock().unwrap_or_else(PoisonError::into_inner);
    assignment[..length].copy_from_slice(&text.as_bytes()[..length]);
    assignment[length] = 0;
    // SAFETY: the string is terminated and static. Only the worker's main thread changes the
    // environment, between driver calls, when the driver's threads are idle.
    unsafe { libc::putenv(assignment.as_mut_ptr().cast::<c_char>()) };
}

/// Applies to the EGL displays that are initialized afterwards.
pub fn set_shader_db_options(are_enabled: bool) {
    for (name, value) in SHADER_DB_OPTIONS.into_iter().filter(|(name, _)| !INHERITED.contains(name))
    {
        // SAFETY: only the worker's main thread changes the environment, between driver calls,
        // when the driver's threads are idle.
        unsafe {
            if are_enabled { std::env::set_var(name, value) } else { std::env::remove_var(name) }
        }
    }
}
