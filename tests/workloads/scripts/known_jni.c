/* The native method of Known.java, which calls back into Java. */
#include <jni.h>

JNIEXPORT jlong JNICALL Java_Known_throughC(JNIEnv *env, jclass known)
{
	jmethodID method = (*env)->GetStaticMethodID(env, known, "calledBack", "()J");

	return method ? (*env)->CallStaticLongMethod(env, known, method) : 0;
}
