//! The parts of a process's environment that change what Mesa compiles.

use std::os::unix::ffi::OsStrExt;
use std::sync::{LazyLock, Once};

use nirscope_format::Run;

/// Lists, one a line, the compiler settings with which the command started the application.
pub const LAUNCH_SETTINGS_VARIABLE: &str = "NIRSCOPE_LAUNCH_SETTINGS";

/// Variable names, and prefixes that end in `*`. Those in lower case override driconf options.
/// Vendors' prefixes such as `INTEL_` are absent, because other software keeps credentials there.
const COMPILER_VARIABLES: &str = "
    NIR_DEBUG NIR_SKIP NIR_SHADER_BISECT_* CLC_DEBUG ST_DEBUG MESA_GLSL* MESA_NO_ERROR
    MESA_EXTENSION_* MESA_GL_VERSION_OVERRIDE MESA_GLES_VERSION_OVERRIDE MESA_VK_VERSION_OVERRIDE
    MESA_SPIRV_FORCE_UNSTRUCTURED MESA_SPIRV_READ_PATH MESA_SHADER_READ_PATH DRIRC_CONFIGDIR
    MESA_LOADER_DRIVER_OVERRIDE GALLIUM_DRIVER GALLIUM_OVERRIDE_CPU_CAPS DRAW_USE_LLVM
    GALLIVM_* LP_DEBUG LP_PERF LP_NATIVE_VECTOR_WIDTH SOFTPIPE_DEBUG
    RUSTICL_DEBUG RUSTICL_FEATURES RUSTICL_CL_VERSION RUSTICL_DEVICE_TYPE
    ZINK_DEBUG ZINK_DESCRIPTORS ZINK_INLINE_UNIFORMS
    ACO_DEBUG RADV_* AMD_DEBUG AMD_FORCE_* AMD_IMAGE_OPCODES RADEON_DEBUG RADEON_REPLACE_SHADERS
    R600_DEBUG R600_NIR_DEBUG R600_SFN_*
    ANV_* HASVK_* I915_DEBUG INTEL_DEBUG INTEL_SIMD_* INTEL_PRECISE_TRIG INTEL_LOWER_DPAS INTEL_JAY
    INTEL_SHADER_ASM_READ_PATH JAY_DEBUG
    NAK_DEBUG NVK_DEBUG NVK_EXPERIMENTAL NV50_PROG_* NOUVEAU_MESA_DEBUG
    TU_DEBUG IR3_SHADER_* FD_MESA_DEBUG FD_DEV_FEATURES
    PAN_MESA_DEBUG PAN_USE_KRAID PANVK_DEBUG BIFROST_MESA_DEBUG MIDGARD_MESA_DEBUG
    LIMA_DEBUG LIMA_PPIR_FORCE_SPILLING AGX_MESA_DEBUG ASAHI_MESA_DEBUG HK_PERFTEST MESA_KK_DEBUG
    V3D_DEBUG VC4_DEBUG ETNA_MESA_DEBUG PVR_DEBUG PCO_DEBUG PCO_SKIP_PASSES ROGUE_DEBUG
    D3D12_DEBUG DXIL_DEBUG DZN_DEBUG VIRGL_DEBUG SVGA_DEBUG
    allow_glsl_* disable_glsl_* force_glsl_* glsl_* allow_extra_pp_tokens allow_higher_compat_version
    alias_shader_extension force_compat_* default_glsl_version limit_trig_input_range no_16bit
    vs_position_always_* shader_spilling_rate radv_* radeonsi_* anv_* nvk_* tu_*
";

/// Returns `NAME=value`, sorted, for those of `variables` that steer a compiler.
pub fn select_compiler_settings(
    variables: impl IntoIterator<Item = (std::ffi::OsString, std::ffi::OsString)>,
) -> Vec<String> {
    let is_listed = |name: &[u8]| {
        COMPILER_VARIABLES.split_whitespace().any(|pattern| match pattern.strip_suffix('*') {
            Some(prefix) => name.starts_with(prefix.as_bytes()),
            None => name == pattern.as_bytes(),
        })
    };
    let listed = variables.into_iter().filter(|(name, _)| is_listed(name.as_bytes()));
    let mut settings = Vec::from_iter(
        listed.map(|(name, value)| format!("{}={}", name.display(), value.display())),
    );
    settings.sort();
    settings
}

/// Records, once in each process, the settings that a launcher or the application itself added.
pub(crate) fn record_added_settings() {
    static RECORDED: Once = Once::new();
    RECORDED.call_once(|| {
        let launch_settings = std::env::var(LAUNCH_SETTINGS_VARIABLE).unwrap_or_default();
        let mut environment = select_compiler_settings(std::env::vars_os());
        environment.retain(|setting| launch_settings.lines().all(|line| line != setting));
        if !environment.is_empty() {
            crate::append(|batch| batch.run(&Run { environment, ..Run::default() }));
        }
    });
}

/// Returns the name under which driconf looks this process up.
pub fn get_executable_name() -> String {
    static NAME: LazyLock<String> = LazyLock::new(|| {
        let overrides = ["MESA_DRICONF_EXECUTABLE_OVERRIDE", "MESA_PROCESS_NAME"];
        overrides.into_iter().find_map(|name| std::env::var(name).ok()).unwrap_or_else(|| {
            // Wine rewrites its arguments, and `/proc` shows the result.
            let arguments = std::fs::read("/proc/self/cmdline").unwrap_or_default();
            let first = arguments.split(|&byte| byte == 0).next().unwrap_or_default();
            let path = std::env::current_exe().unwrap_or_default();
            derive_executable_name(&String::from_utf8_lossy(first), &path.to_string_lossy()).into()
        })
    });
    NAME.clone()
}

/// `invocation` is `argv[0]`, to which some programs append their arguments, and `path` is the
/// executable's own.
fn derive_executable_name<'a>(invocation: &'a str, path: &'a str) -> &'a str {
    let name = if !path.is_empty() && invocation.starts_with(path) { path } else { invocation };
    let separator = if name.contains('/') { '/' } else { '\\' };
    let file_name = name.rsplit(separator).next().unwrap_or(name);
    // Arguments can hold credentials, and no driconf entry matches on them.
    file_name.split(" -").next().unwrap_or(file_name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn executable_name_has_no_directory_and_no_arguments() {
        let names = [
            ("./bin/game", "/opt/bin/game.x86_64"),
            ("/opt/browser --profile=/home/a", "/opt/browser"),
            ("browser --token=1", "/opt/browser"),
            ("C:\\Games\\Some Game.exe", "/usr/bin/wine"),
        ]
        .map(|(invocation, path)| derive_executable_name(invocation, path));
        assert_eq!(names, ["game", "browser", "browser", "Some Game.exe"]);
    }

    #[test]
    fn only_compiler_variables_are_selected() {
        let variables = ["radv_zero_vram", "INTEL_LICENSE_KEY", "RADV_DEBUG", "TU_DEBUG", "HOME"]
            .map(|name| (name.into(), "1".into()));
        assert_eq!(
            select_compiler_settings(variables),
            ["RADV_DEBUG=1", "TU_DEBUG=1", "radv_zero_vram=1"]
        );
    }
}
