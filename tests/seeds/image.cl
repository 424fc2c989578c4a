/*!
[config]
name: an image, a sampler and tolerances
clc_version_min: 11
build_options: -DONE=1
kernel_name: k
[test]
dimensions: 2
global_size: 1 1 0
arg_out: 0 buffer float4[2] repeat 0.5 0x1p-1 \
  0.5 0.5 tolerance 2 ulp
arg_in: 1 image float4 0.5 0.5 0.5 0.5 type 2d image_width 1 image_height 1 image_channel_order RGBA image_channel_data_type FLOAT
arg_in: 2 sampler normalized_coords 0 addressing_mode NONE filter_mode NEAREST
arg_in: 3 short3 -1 2 3
!*/
kernel void k(global float4 *out, read_only image2d_t in, sampler_t sampler, short3 unused) {
  out[0] = out[ONE] = read_imagef(in, sampler, (int2)0);
}
