/* Links two GLSL files, draws with them and reads the pixel back: opengl VERT FRAG.
 * Then it draws pixels from memory, for which Mesa has shaders of its own. */
#define GL_GLEXT_PROTOTYPES
#include <EGL/egl.h>
#include <EGL/eglext.h>
#include <GL/gl.h>
#include <stdio.h>

static void attach(GLuint program, GLenum stage, const char *path) {
    static char text[1 << 16];
    FILE *file = fopen(path, "r");
    GLint length = file ? fread(text, 1, sizeof text, file) : 0;
    GLuint shader = glCreateShader(stage);
    glShaderSource(shader, 1, &(const char *){ text }, &length);
    /* Some are called directly and some looked up, as applications do both. */
    ((PFNGLCOMPILESHADERPROC)eglGetProcAddress("glCompileShaderARB"))(shader);
    glAttachShader(program, shader);
}

int main(int count, char **arguments) {
    EGLDisplay display = eglGetPlatformDisplay(EGL_PLATFORM_SURFACELESS_MESA, NULL, NULL);
    if (count != 3 || !eglInitialize(display, NULL, NULL) || !eglBindAPI(EGL_OPENGL_API)) return 3;
    if (!eglMakeCurrent(display, NULL, NULL, eglCreateContext(display, NULL, NULL, NULL))) return 3;
    GLuint colour, target, program = glCreateProgram();
    glCreateRenderbuffers(1, &colour);
    glNamedRenderbufferStorage(colour, GL_RGBA8, 4, 4);
    glCreateFramebuffers(1, &target);
    glBindFramebuffer(GL_FRAMEBUFFER, target);
    glFramebufferRenderbuffer(GL_FRAMEBUFFER, GL_COLOR_ATTACHMENT0, GL_RENDERBUFFER, colour);
    glViewport(0, 0, 4, 4);

    attach(program, GL_VERTEX_SHADER, arguments[1]);
    attach(program, GL_FRAGMENT_SHADER, arguments[2]);
    glBindAttribLocation(program, 3, "corner");
    glTransformFeedbackVaryings(program, 1, &(const char *){ "gl_Position" }, GL_INTERLEAVED_ATTRIBS);
    glLinkProgram(program);
    glUseProgram(program);
    glEnableVertexAttribArray(3);
    glVertexAttribPointer(3, 2, GL_FLOAT, GL_FALSE, 0, (float[]){ -1, -1, 3, -1, -1, 3 });
    glDrawArrays(GL_TRIANGLES, 0, 3);
    unsigned pixel = 0;
    glReadPixels(1, 1, 1, 1, GL_RGBA, GL_UNSIGNED_BYTE, &pixel);

    glUseProgram(0);
    glDrawPixels(1, 1, GL_RGBA, GL_UNSIGNED_BYTE, &pixel);
    glFinish();
    printf("%08x, error %x\n", pixel, glGetError());
}
