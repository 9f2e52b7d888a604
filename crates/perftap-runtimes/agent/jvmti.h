/* What the agent uses of JNI and JVMTI. A function is known by its index in its interface's table. */
#pragma once

typedef unsigned long u64;
typedef unsigned int u32;
typedef void **Env;
typedef void *jobject;

/* Every argument is a word or less, so the functions need no prototypes. */
#define CALL(result, env, function, ...) ((result(*)(Env *, ...))(*(env))[function])(env, ##__VA_ARGS__)
#define JNI(env, ...) CALL(jobject, env, __VA_ARGS__)
/* The specification counts these from 1. They return 0, or an error. */
#define JVMTI(env, function, ...) CALL(int, env, function - 1, ##__VA_ARGS__)

enum JavaVM { GetEnv = 6 };
enum { JNI_EDETACHED = -2, JNI_VERSION_1_8 = 0x10008, JVMTI_VERSION_11 = 0x300b0000 };

enum JNIEnv { FindClass = 6, ExceptionClear = 17, DeleteLocalRef = 23, NewObject = 28, GetMethodID = 33, NewStringUTF = 167 };

enum jvmtiEnv {
    SetEventNotificationMode = 2, RunAgentThread = 12, Deallocate = 47, GetClassSignature = 48, GetSourceFileName = 50,
    GetMethodName = 64, GetMethodDeclaringClass = 65, GetLineNumberTable = 70, GetStackTrace = 104, SetTag = 107,
    SetEventCallbacks = 122, DisposeEnvironment = 127, AddCapabilities = 142, SetHeapSamplingInterval = 156,
};

/* The table of callbacks has one for each event from the first on. */
enum jvmtiEvent {
    FIRST_EVENT = 50, VM_DEATH = 51, GARBAGE_COLLECTION_START = 81, GARBAGE_COLLECTION_FINISH = 82, OBJECT_FREE = 83,
    SAMPLED_OBJECT_ALLOC = 86,
};

/* Bit numbers. */
enum jvmtiCapabilities {
    can_tag_objects = 0, can_get_source_file_name = 11, can_get_line_numbers = 12,
    can_generate_garbage_collection_events = 31, can_generate_object_free_events = 32,
    can_generate_sampled_object_alloc_events = 43,
};

enum { JVMTI_THREAD_NORM_PRIORITY = 5 };

typedef struct { u64 method, location; } jvmtiFrameInfo;
typedef struct { u64 start_location; u32 line_number; } jvmtiLineNumberEntry;
