//! Machine code and statistics, through `VK_KHR_pipeline_executable_properties`.

use std::ffi::CStr;
use std::fmt::Write;

use ash::khr::pipeline_executable_properties;
use ash::vk::{self, PipelineExecutableStatisticFormatKHR as Format};

use super::Device;
use crate::Listing;

pub const EXTENSION: &str = "VK_KHR_pipeline_executable_properties";
pub const FEATURE: &str = "pipelineExecutableInfo";

/// What a pipeline has to be made with.
pub const FLAGS: u32 = vk::PipelineCreateFlags::CAPTURE_STATISTICS_KHR.as_raw()
    | vk::PipelineCreateFlags::CAPTURE_INTERNAL_REPRESENTATIONS_KHR.as_raw();

pub fn read(device: &Device, pipeline: vk::Pipeline) -> Result<Listing, vk::Result> {
    let extension = pipeline_executable_properties::Device::new(&device.instance, &device.handle);
    let mut listing = Listing::default();
    let text = |name: Result<&CStr, _>| name.unwrap_or_default().to_string_lossy().into_owned();
    for (index, shader) in (0..).zip(unsafe {
        extension
            .get_pipeline_executable_properties(&vk::PipelineInfoKHR::default().pipeline(pipeline))
    }?) {
        let info =
            vk::PipelineExecutableInfoKHR::default().pipeline(pipeline).executable_index(index);
        let title = text(shader.name_as_c_str());
        let _ = writeln!(listing.text, "// {title}: statistics");
        for statistic in unsafe { extension.get_pipeline_executable_statistics(&info) }? {
            let value = match statistic.format {
                Format::BOOL32 => f64::from(unsafe { statistic.value.b32 }),
                Format::INT64 => (unsafe { statistic.value.i64 }) as f64,
                Format::UINT64 => (unsafe { statistic.value.u64 }) as f64,
                _ => unsafe { statistic.value.f64 },
            };
            // A hash is no measure of anything, and differs between any two builds.
            let name = text(statistic.name_as_c_str());
            if !name.to_lowercase().contains("hash") {
                let _ = writeln!(listing.text, "{name}: {value}");
                *listing.statistics.entry(name).or_default() += value;
            }
        }

        let mut forms =
            unsafe { extension.get_pipeline_executable_internal_representations(&info) }?;
        let mut buffers = Vec::from_iter(forms.iter().map(|form| vec![0u8; form.data_size + 1]));
        for (form, buffer) in forms.iter_mut().zip(&mut buffers) {
            form.p_data = buffer.as_mut_ptr().cast();
        }
        unsafe {
            (extension.fp().get_pipeline_executable_internal_representations_khr)(
                device.handle.handle(),
                &info,
                &mut (forms.len() as u32),
                forms.as_mut_ptr(),
            )
        }
        .result()?;
        let mut last = String::new();
        // We have the NIR already, and may have it after each pass.
        for (form, buffer) in forms
            .iter()
            .zip(&buffers)
            .filter(|(form, _)| form.is_text != 0 && !text(form.name_as_c_str()).contains("NIR"))
        {
            let code = text(CStr::from_bytes_until_nul(buffer));
            if !code.trim().is_empty() {
                let _ = writeln!(
                    listing.text,
                    "\n// {title}: {}\n{}",
                    text(form.name_as_c_str()),
                    code.trim_end()
                );
                last = code;
            }
        }
        listing.assembly += &last;
        listing.text.push('\n');
    }
    Ok(listing)
}
