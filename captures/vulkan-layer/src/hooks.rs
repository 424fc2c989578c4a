//! Macros that define a module's entry points, and the `function` that finds them by name.

/// Calls the next layer and then the body, which is given the device and the result.
macro_rules! after {
    ($($vulkan:literal: fn $name:ident(
        $first:ident: $handle:ty $(, $argument:ident: $ty:ty)*
    ) $(-> $result:ty)?
        => $table:ident, |$device:pat_param, $returned:pat_param| $body:expr;)*) => {
        $(unsafe extern "system" fn $name($first: $handle $(, $argument: $ty)*) $(-> $result)? {
            unsafe {
                let Some(device) = $crate::loader::DEVICES.get($first) else {
                    return Default::default()
                };
                let returned = (device.$table().$name)($first $(, $argument)*);
                let ($device, $returned) = (&device, returned);
                nirscope_recorder::guarded(|| $body);
                returned
            }
        })*
        $crate::hooks::finder!(observer: $($vulkan $name)*);
    };
}

/// Runs the body, which is given the device, and then calls the next layer.
macro_rules! before {
    ($($vulkan:literal: fn $name:ident(
        $first:ident: $handle:ty $(, $argument:ident: $ty:ty)*
    ) $(-> $result:ty)?
        => $table:ident, |$device:pat_param| $body:expr;)*) => {
        $(unsafe extern "system" fn $name($first: $handle $(, $argument: $ty)*) $(-> $result)? {
            unsafe {
                let Some(device) = $crate::loader::DEVICES.get($first) else {
                    return Default::default()
                };
                let $device = &device;
                nirscope_recorder::guarded(|| $body);
                (device.$table().$name)($first $(, $argument)*)
            }
        })*
        $crate::hooks::finder!(forerunner: $($vulkan $name)*);
    };
}

/// Names are without `vk`, and without the `KHR` of one that has been promoted.
macro_rules! finder {
    ($finder:ident: $($vulkan:literal $name:ident)*) => {
        pub fn $finder(name: &[u8]) -> Option<*const ()> {
            match name {
                $($vulkan => Some($name as *const ()),)*
                _ => None,
            }
        }
    };
}

pub(crate) use {after, before, finder};
