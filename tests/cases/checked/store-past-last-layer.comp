#version 450
// The generated image has one layer, and lavapipe then ignores the layer coordinate.
layout(r32ui, binding = 0) uniform uimage2DArray layers;
void main() { imageStore(layers, ivec3(1, 5, 8), uvec4(77u)); }
