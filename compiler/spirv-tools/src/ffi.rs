//! Safe wrappers around the C API of SPIRV-Tools.

use std::ffi::CStr;
use std::{ptr, slice};

use spirv_tools_sys::assembler::{self, BinaryOptions, DisassembleOptions};
use spirv_tools_sys::shared::{self, SpirvResult, TargetEnv};
use spirv_tools_sys::{diagnostics, val};

use crate::Relaxations;

/// The validator's time is cubic in the depth of control flow: a minute at the 1,023 levels that
/// SPIR-V allows.
pub const MAX_NESTING_DEPTH: u32 = 200;

// The library has these, and its bindings do not.
unsafe extern "C" {
    fn spvValidatorOptionsSetWorkgroupScalarBlockLayout(
        options: *mut val::ValidatorOptions,
        value: bool,
    );
    fn spvValidatorOptionsSetAllowLocalSizeId(options: *mut val::ValidatorOptions, value: bool);
    fn spvValidatorOptionsSetAllowOffsetTextureOperand(
        options: *mut val::ValidatorOptions,
        value: bool,
    );
    fn spvValidatorOptionsSetAllowVulkan32BitBitwise(
        options: *mut val::ValidatorOptions,
        value: bool,
    );
}

pub struct Context(*mut shared::ToolContext);

pub struct Diagnostic {
    pub result: SpirvResult,
    pub message: String,
    /// The assembler's line, from 0.
    pub line: usize,
    /// The validator's instruction, from 1; 0 if it names none.
    pub instruction_number: usize,
}

impl Context {
    pub fn new(environment: TargetEnv) -> Self {
        // SAFETY: the call has no precondition.
        Self(unsafe { shared::context_create(environment) })
    }

    /// Numeric IDs in `text` keep their numbers.
    pub fn assemble(&self, text: &str) -> Result<Vec<u32>, Diagnostic> {
        let options = BinaryOptions::PreserveNumberIds as u32;
        let mut binary = ptr::null_mut();
        // SAFETY: the context is live, and `text` is valid for its length.
        check(|diagnostic| unsafe {
            let start = text.as_ptr().cast();
            assembler::assemble(self.0, start, text.len(), options, &mut binary, diagnostic)
        })?;
        // SAFETY: on success `binary` holds `size` words, which are copied before it is destroyed.
        unsafe {
            let words = slice::from_raw_parts((*binary).code, (*binary).size).to_vec();
            shared::binary_destroy(binary);
            Ok(words)
        }
    }

    pub fn disassemble(
        &self,
        words: &[u32],
        options: impl IntoIterator<Item = DisassembleOptions>,
    ) -> Result<Vec<u8>, Diagnostic> {
        let options = options.into_iter().fold(0, |mask, option| mask | option as u32);
        let mut text = ptr::null_mut();
        // SAFETY: the context is live, and `words` is valid for its length.
        check(|diagnostic| unsafe {
            let start = words.as_ptr();
            assembler::disassemble(self.0, start, words.len(), options, &mut text, diagnostic)
        })?;
        // SAFETY: on success `text` is null or holds `length` bytes, which are copied before it is
        // destroyed. Destroying null is allowed.
        unsafe {
            let bytes = text
                .as_ref()
                .map(|text| slice::from_raw_parts(text.data.cast::<u8>(), text.length).to_vec());
            assembler::text_destroy(text);
            Ok(bytes.unwrap_or_default())
        }
    }

    pub fn validate(&self, words: &[u32], relaxations: Relaxations) -> Result<(), Diagnostic> {
        let binary = shared::Binary { code: words.as_ptr(), size: words.len() };
        let Relaxations {
            spirv_1_4: _,
            relaxed_block_layout,
            uniform_buffer_standard_layout: standard_layout,
            scalar_block_layout,
            workgroup_scalar_block_layout: workgroup_scalar,
            local_size_id,
            offset_texture_operand,
            any_size_bitwise,
        } = relaxations;
        // SAFETY: the context is live, `words` outlives the call, and `options` is destroyed once,
        // after its last use.
        check(|diagnostic| unsafe {
            let options = val::validator_options_create();
            val::validator_options_set_relax_block_layout(options, relaxed_block_layout);
            val::validator_options_set_uniform_buffer_standard_layout(options, standard_layout);
            val::validator_options_set_scalar_block_layout(options, scalar_block_layout);
            spvValidatorOptionsSetWorkgroupScalarBlockLayout(options, workgroup_scalar);
            spvValidatorOptionsSetAllowLocalSizeId(options, local_size_id);
            spvValidatorOptionsSetAllowOffsetTextureOperand(options, offset_texture_operand);
            spvValidatorOptionsSetAllowVulkan32BitBitwise(options, any_size_bitwise);
            val::validator_options_set_limit(
                options,
                val::ValidatorLimits::ControlFlowNestingDepth,
                MAX_NESTING_DEPTH,
            );
            let result = val::validate_with_options(self.0, options, &binary, diagnostic);
            val::validator_options_destroy(options);
            result
        })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: the context came from `context_create`, and is not used again.
        unsafe { shared::context_destroy(self.0) }
    }
}

/// Runs a call that reports its error through an `spv_diagnostic*` parameter.
fn check(
    call: impl FnOnce(*mut *mut diagnostics::Diagnostic) -> SpirvResult,
) -> Result<(), Diagnostic> {
    let mut pointer = ptr::null_mut();
    let result = call(&mut pointer);
    let mut error =
        Diagnostic { result, message: result.to_string(), line: 0, instruction_number: 0 };
    // SAFETY: the call left null or a diagnostic with a NUL-terminated message, which is copied
    // before it is destroyed. Destroying null is allowed.
    unsafe {
        if let Some(diagnostic) = pointer.as_ref() {
            error.message = CStr::from_ptr(diagnostic.error).to_string_lossy().into_owned();
            error.line = diagnostic.position.line;
            error.instruction_number = diagnostic.position.index;
        }
        diagnostics::diagnostic_destroy(pointer);
    }
    if result == SpirvResult::Success { Ok(()) } else { Err(error) }
}
