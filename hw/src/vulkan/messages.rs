//! What a driver says through `VK_EXT_debug_utils`. A release build of Mesa says it nowhere else.

use std::ffi::c_void;
use std::io::Write;
use std::sync::{Mutex, PoisonError};

use ash::vk::{
    self, DebugUtilsMessageSeverityFlagsEXT as Severity, DebugUtilsMessageTypeFlagsEXT as Type,
};

const MAX_SIZE: usize = 4096;

static ERRORS: Mutex<String> = Mutex::new(String::new());

pub fn listen(entry: &ash::Entry, instance: &ash::Instance) {
    let info = vk::DebugUtilsMessengerCreateInfoEXT::default()
        .message_severity(Severity::ERROR)
        .message_type(Type::GENERAL | Type::VALIDATION | Type::PERFORMANCE)
        .pfn_user_callback(Some(hear));
    let _ = unsafe {
        ash::ext::debug_utils::Instance::new(entry, instance)
            .create_debug_utils_messenger(&info, None)
    };
}

/// The errors since the last call.
pub fn take() -> String {
    std::mem::take(&mut ERRORS.lock().unwrap_or_else(PoisonError::into_inner))
}

unsafe extern "system" fn hear(
    _: Severity,
    _: Type,
    data: *const vk::DebugUtilsMessengerCallbackDataEXT,
    _: *mut c_void,
) -> vk::Bool32 {
    if let Some(message) = unsafe { data.as_ref().and_then(|data| data.message_as_c_str()) } {
        let line = format!("{}\n", message.to_string_lossy());
        let mut errors = ERRORS.lock().unwrap_or_else(PoisonError::into_inner);
        // The driver may not live to return.
        let _ = std::io::stderr().write_all(line.as_bytes());
        if errors.len() < MAX_SIZE {
            *errors += &line;
        }
    }
    vk::FALSE
}
