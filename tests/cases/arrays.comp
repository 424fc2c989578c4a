#version 450
layout(binding = 0) buffer Result { float value; } results[2];
layout(binding = 1) uniform sampler2D images[2];
void main() { results[0].value = texelFetch(images[0], ivec2(0), 0).x; }
