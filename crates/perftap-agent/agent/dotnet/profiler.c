/* The library that .NET loads as its profiler. perftap chooses the methods, and the agent records their
 * calls. Without an agent the runtime unloads it again, and the program runs as usual. */
#include "../agent.h"
#include "interfaces.h"

#define EXPORTED __attribute__((visibility("default")))

enum { MAX_NAME = 1024, MAX_PATH = 4096, MAX_ASSEMBLIES = 1 << 16 };
/* A request is repeated for about a second, in case perftap has only been kept from running. */
enum { MAX_TRIES = 10000 };

/* perftap fills this in when the library is loaded. */
struct { u64 agent, owner; } agent_link;
extern EXPORTED __attribute__((alias("agent_link"))) char perftap_link[sizeof agent_link];

/* A request to perftap. Its answer may come after a timeout, so neither this nor `sites` is ever freed. */
struct assembly {
    u64 question;
    volatile u64 answer;
    u64 data, size;
    /* For each row of the method table, its site, or 0. */
    u32 *sites;
    u64 rows;
    /* Its ModuleID, once it is traced and until it is unloaded. */
    volatile u64 module;
};
_Static_assert(__builtin_offsetof(struct assembly, sites) == REQUEST_SITES, "perftap reads it");

static struct assembly assemblies[MAX_ASSEMBLIES];
static u32 assembly_count;
static int has_timed_out_once;
static Interface *info;

HIDDEN void on_enter(void), on_leave(void), end_deeper_calls(u64 stack_pointer), call_hook(void *argument);

static int is_linked(void)
{
    volatile u64 *agent = (void *)agent_link.agent;
    return agent && !has_timed_out_once && agent[(SHARED + SHARED_OWNER) / 8] == agent_link.owner && !agent[STATE_DISABLED / 8];
}

static struct assembly *new_request(void)
{
    u32 index = is_linked() && assembly_count < MAX_ASSEMBLIES ? __sync_fetch_and_add(&assembly_count, 1) : MAX_ASSEMBLIES;
    return index < MAX_ASSEMBLIES ? &assemblies[index] : 0;
}

/* An answer repeats its question, so a late one cannot be taken for that of the next. */
static int ask(struct assembly *request, u64 question, const void *data, u64 size)
{
    request->data = (u64)data, request->size = size, request->question = question;
    for (int tries = 0; is_linked(); sleep_briefly()) {
        call_hook(request);
        if (request->answer / 2 == question)
            return request->answer % 2;
        has_timed_out_once |= ++tries == MAX_TRIES;
    }
    return 0;
}

static void *map(u64 size)
{
    enum { READ_WRITE = 3, PRIVATE_ANONYMOUS_NORESERVE = 0x4022 };
    long address = syscall6(__NR_mmap, 0, size, READ_WRITE, PRIVATE_ANONYMOUS_NORESERVE, -1, 0);
    return address < 0 ? 0 : (void *)address;
}

static u32 count_rows(Interface *metadata, u32 table)
{
    u32 rows = 0;
    while (rows < ROW_MASK && CALL(metadata, IsValidToken, table + rows + 1))
        rows++;
    return rows;
}

/* Appends a row of the listing: the token of the type that holds it, or 0, and its name, which ends in 0.
 * Without a buffer it only measures. Returns the new length. */
static u64 add_row(WCHAR *listing, u64 length, u32 parent, const WCHAR *name)
{
    u64 end = length + 2;
    do {
        if (listing)
            listing[length] = parent, listing[length + 1] = parent >> 16, listing[end] = *name;
        end++;
    } while (*name++);
    return end;
}

/* The methods, and then the types. A method without IL has no name. */
static u64 list(Interface *metadata, u32 methods, u32 types, WCHAR *listing)
{
    u64 length = 0;
    for (u32 row = 1; row <= methods + types; row++) {
        WCHAR name[MAX_NAME + 1];
        u32 parent = 0, address = 0, type = mdtTypeDef + row - methods;
        name[0] = name[MAX_NAME] = 0;
        if (row > methods) {
            CALL(metadata, GetTypeDefProps, type, name, MAX_NAME, 0L, 0L, 0L);
            if (CALL(metadata, GetNestedClassProps, type, &parent) < 0)
                parent = 0;
        } else if (CALL(metadata, GetMethodProps, mdtMethodDef + row, &parent, name, (long)MAX_NAME, 0L, 0L, 0L, 0L, &address, 0L) < 0
                   || !address) {
            name[0] = 0;
        }
        length = add_row(listing, length, parent, name);
    }
    return length;
}

static int ask_for_sites(struct assembly *assembly, Interface *metadata)
{
    u32 methods = count_rows(metadata, mdtMethodDef), types = count_rows(metadata, mdtTypeDef);
    u64 size = sizeof(WCHAR) * list(metadata, methods, types, 0);
    WCHAR *listing = methods ? map(size) : 0;
    if (!listing)
        return 0;
    list(metadata, methods, types, listing);
    assembly->rows = methods, assembly->sites = map(methods * sizeof(u32));
    int is_traced = assembly->sites && ask(assembly, QUESTION_METHODS, listing, size);
    syscall5(__NR_munmap, (long)listing, size, 0, 0, 0);
    return is_traced;
}

/* An inlined method has no hooks, and one that ends in an implicit tail call would seem to return before
 * that call. The compiler does neither to a method with this flag. */
static void forbid_inlining(struct assembly *assembly, Interface *metadata)
{
    Interface *emit;
    if (CALL(metadata, QueryInterface, &IID_IMetaDataEmit, &emit) < 0)
        return;
    for (u32 row = 1, address, flags; row <= assembly->rows; row++)
        if (assembly->sites[row - 1] && CALL(metadata, GetRVA, mdtMethodDef + row, &address, &flags) >= 0)
            CALL(emit, SetMethodImplFlags, mdtMethodDef + row, flags | miNoInlining);
    CALL(emit, Release);
}

static HRESULT module_loaded(Interface *self, u64 module, HRESULT status)
{
    WCHAR path[MAX_PATH];
    u32 length = 0, flags = 0;
    Interface *metadata;
    if (status < 0 || CALL(info, GetModuleInfo2, module, 0L, MAX_PATH, &length, path, 0L, &flags) < 0
        || flags & COR_PRF_MODULE_DYNAMIC || length > MAX_PATH)
        return S_OK;
    struct assembly *assembly = new_request();
    /* Opening an assembly's metadata copies it, so perftap is first asked whether it may want any. */
    if (!assembly || !ask(assembly, QUESTION_ASSEMBLY, path, length * sizeof *path)
        || CALL(info, GetModuleMetaData, module, ofWrite, &IID_IMetaDataImport, &metadata) < 0)
        return S_OK;
    if (ask_for_sites(assembly, metadata)) {
        forbid_inlining(assembly, metadata);
        assembly->module = module;
    }
    CALL(metadata, Release);
    return S_OK;
}

static struct assembly *find(u64 module)
{
    for (u32 index = assembly_count < MAX_ASSEMBLIES ? assembly_count : MAX_ASSEMBLIES; module && index--;)
        if (assemblies[index].module == module)
            return &assemblies[index];
    return 0;
}

static HRESULT module_unloading(Interface *self, u64 module)
{
    struct assembly *assembly = find(module);
    if (assembly)
        assembly->module = 0;
    return S_OK;
}

static u32 site_of(u64 function)
{
    u64 type, module;
    u32 token;
    struct assembly *assembly = CALL(info, GetFunctionInfo, function, &type, &module, &token) < 0 ? 0 : find(module);
    return assembly && (token & ROW_MASK) - 1 < assembly->rows ? assembly->sites[(token & ROW_MASK) - 1] : 0;
}

/* The compiler asks whether a method gets hooks, and what to pass to them. */
static u64 map_function(u64 function, int *has_hooks)
{
    u32 site = is_linked() ? site_of(function) : 0;
    *has_hooks = site != 0;
    return site ?: function;
}

/* An exception passes no leave hook. A handler runs while the frames that it has unwound are still on the
 * stack, so their end is reported here. */
static HRESULT handler_entered(Interface *self)
{
    COR_PRF_EX_CLAUSE_INFO clause;
    if (is_linked() && CALL(info, GetNotifiedExceptionClauseInfo, &clause) == S_OK)
        end_deeper_calls(clause.framePointer);
    return S_OK;
}

static HRESULT initialize(Interface *self, Interface *runtime)
{
    enum { EVENTS = COR_PRF_MONITOR_MODULE_LOADS | COR_PRF_MONITOR_EXCEPTIONS | COR_PRF_MONITOR_ENTERLEAVE };
    struct assembly *request = new_request();
    if (!request || !ask(request, QUESTION_START, 0, 0) || CALL(runtime, QueryInterface, &IID_ICorProfilerInfo3, &info) < 0
        || CALL(info, SetEventMask, EVENTS) < 0 || CALL(info, SetFunctionIDMapper, map_function) < 0
        || CALL(info, SetEnterLeaveFunctionHooks3, on_enter, on_leave, on_leave) < 0)
        return CORPROF_E_PROFILER_CANCEL_ACTIVATION;
    return S_OK;
}

static HRESULT ignore(Interface *self) { return S_OK; }
static u32 count_reference(Interface *self) { return 1; }

static HRESULT query_callback(Interface *self, const GUID *id, Interface **found)
{
    *found = self;
    for (u32 index = 0; index < sizeof *id; index++)
        if (((const char *)id)[index] != ((const char *)&IID_ICorProfilerCallback2)[index])
            *found = 0;
    return *found ? S_OK : E_NOINTERFACE;
}

static HRESULT create_callback(Interface *self, Interface *outer, const GUID *id, Interface **created)
{
    static void *methods[CALLBACK_COUNT];
    static Interface callback = {methods};
    for (int index = 0; index < CALLBACK_COUNT; index++)
        methods[index] = ignore;
    methods[QueryInterface] = query_callback;
    methods[AddRef] = methods[Release] = count_reference;
    methods[Initialize] = initialize;
    methods[ModuleLoadFinished] = module_loaded;
    methods[ModuleUnloadStarted] = module_unloading;
    methods[ExceptionUnwindFinallyEnter] = methods[ExceptionCatcherEnter] = handler_entered;
    return query_callback(&callback, id, created);
}

static HRESULT query_factory(Interface *self, const GUID *id, Interface **found)
{
    *found = self;
    return S_OK;
}

EXPORTED HRESULT DllGetClassObject(const GUID *class, const GUID *id, Interface **found)
{
    static void *methods[] = {query_factory, count_reference, count_reference, create_callback, ignore};
    static Interface factory = {methods};
    return query_factory(&factory, id, found);
}
