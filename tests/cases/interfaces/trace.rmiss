#version 460
#extension GL_EXT_ray_tracing : require
struct Payload { vec3 color; uint path[3]; };
layout(location = 0) rayPayloadInEXT Payload payload;
void main() { payload.color = sin(payload.color) + cos(gl_WorldRayDirectionEXT); }
