#version 450
layout(binding = 0) buffer Data { uint flags; };
void main() { flags |= 5u; }
