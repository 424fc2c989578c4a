#version 460
#extension GL_EXT_ray_tracing : require
struct Payload { vec3 color; uint path[3]; };
layout(location = 0) rayPayloadInEXT Payload payload;
hitAttributeEXT vec4 normal;
void main() { payload.color = sin(payload.color) + cos(normal.yzw); }
