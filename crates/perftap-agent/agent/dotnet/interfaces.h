/* What the profiler uses of the runtime's COM interfaces. `corprof.idl` and `cor.h` define them; a method
 * is known by its index in the interface's table. */
#pragma once
#include "../system.h"

typedef int HRESULT;
typedef unsigned short WCHAR;
typedef struct { void **methods; } Interface;
typedef struct { u32 first; unsigned short second, third; unsigned char rest[8]; } GUID;

#define S_OK 0
#define E_NOINTERFACE ((HRESULT)0x80004002)
/* With this answer the runtime unloads the profiler, and logs no error. */
#define CORPROF_E_PROFILER_CANCEL_ACTIVATION ((HRESULT)0x80131375)

/* Every argument is a word or less, so the methods need no prototypes. */
#define CALL(object, method, ...) ((HRESULT(*)(Interface *, ...))(object)->methods[method])(object, ##__VA_ARGS__)

enum IUnknown { QueryInterface, AddRef, Release };
enum IClassFactory { CreateInstance = 3, LockServer };

static const GUID IID_ICorProfilerCallback2 = {0x8a8cc829, 0xccf2, 0x49fe, {0xbb, 0xae, 0x0f, 0x02, 0x22, 0x28, 0x07, 0x1a}};
enum ICorProfilerCallback2 {
    Initialize = 3, ModuleLoadFinished = 14, ModuleUnloadStarted = 15, ExceptionUnwindFinallyEnter = 64,
    ExceptionCatcherEnter = 66, CALLBACK_COUNT = 80,
};

static const GUID IID_ICorProfilerInfo3 = {0xb555ed4f, 0x452a, 0x4e54, {0x8b, 0x39, 0xb5, 0x36, 0x0b, 0xad, 0x32, 0xa0}};
enum ICorProfilerInfo3 {
    GetFunctionInfo = 15, SetEventMask = 16, SetFunctionIDMapper = 18, GetModuleMetaData = 21,
    GetNotifiedExceptionClauseInfo = 56, SetEnterLeaveFunctionHooks3 = 61, GetModuleInfo2 = 70,
};
enum { COR_PRF_MONITOR_MODULE_LOADS = 0x4, COR_PRF_MONITOR_EXCEPTIONS = 0x40, COR_PRF_MONITOR_ENTERLEAVE = 0x1000 };
enum { COR_PRF_MODULE_DYNAMIC = 0x4 };
typedef struct { u32 clauseType; u64 programCounter, framePointer, shadowStackPointer; } COR_PRF_EX_CLAUSE_INFO;

static const GUID IID_IMetaDataImport = {0x7dac8207, 0xd3ae, 0x4c75, {0x9b, 0x67, 0x92, 0x80, 0x1a, 0x49, 0x7d, 0x44}};
enum IMetaDataImport { GetTypeDefProps = 12, GetMethodProps = 30, GetRVA = 39, IsValidToken = 61, GetNestedClassProps = 62 };

static const GUID IID_IMetaDataEmit = {0xba3fee4c, 0xecb9, 0x4e41, {0x83, 0xb7, 0x18, 0x3f, 0xa4, 0x1c, 0xd8, 0x59}};
enum IMetaDataEmit { SetMethodImplFlags = 48 };

enum { ofWrite = 1, miNoInlining = 0x8 };

/* A token is a table and a row, counted from 1. */
enum { mdtTypeDef = 0x02000000, mdtMethodDef = 0x06000000, ROW_MASK = 0xffffff };
