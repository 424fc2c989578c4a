#version 450
#extension GL_EXT_mesh_shader : require
layout(location = 0) in vec4 color;
layout(location = 1) perprimitiveEXT in vec2 face;
layout(location = 0) out vec4 result;
void main() { result = sin(color) + cos(face.xyxy) + exp2(float(gl_PrimitiveID)); }
