/* Pauses and resumes collection and sets marks from inside. Only `seen` and `named` are to be recorded. */
#include "truth.h"
#include "VSPerf.h"

APART void seen(int ms) { tell("seen", burn(ms * MS)); STAY(); }
APART void unseen(int ms) { burn(ms * MS); STAY(); }
APART void even(void) { burn(50 * MS); STAY(); }
APART void odd(void) { burn(50 * MS); STAY(); }

APART void *named(void *unused) {
    perftap_name_thread("indexer");
    tell("named", burn(200 * MS));
    return unused;
}

static void switches(void) {
    unseen(100);
    perftap_start(PERFTAP_GLOBAL);
    seen(150);

    SuspendProfile(PROFILE_PROCESSLEVEL, PROFILE_CURRENTID);
    SuspendProfile(PROFILE_PROCESSLEVEL, PROFILE_CURRENTID);
    ResumeProfile(PROFILE_PROCESSLEVEL, PROFILE_CURRENTID);
    StartProfile(PROFILE_PROCESSLEVEL, PROFILE_CURRENTID);
    CommentMarkProfile(1, "dropped");
    unseen(400);
    ResumeProfile(PROFILE_PROCESSLEVEL, PROFILE_CURRENTID);
    CommentMarkProfile(2, "kept");
    seen(150);

    StopProfile(PROFILE_THREADLEVEL, PROFILE_CURRENTID);
    pthread_t other = start_thread(named, NULL);
    unseen(100);
    pthread_join(other, NULL);
}

static void spans(void) {
    for (int round = 0; round < 6; round++) {
        char text[16];
        snprintf(text, sizeof text, "round %d", round);
        perftap_span span = perftap_span_begin(text);
        round % 2 ? odd() : even();
        perftap_span_end(span);
    }
    perftap_mark("last");
}

int main(int count, char **arguments) {
    stand_by();
    count > 1 && !strcmp(arguments[1], "spans") ? spans() : switches();
    return 0;
}
