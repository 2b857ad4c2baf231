/* Sums on through the death of a rank.
 *
 *   cc recover.c $(pkg-config --cflags --libs tutti) -o recover
 *   tutti run -n 4 --keep-going -- ./recover
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <tutti/recovery.h>

enum { STEPS = 6, VICTIM = 1, FATAL_STEP = 3 };

static void check(tutti_status status) {
  if (status == TUTTI_OK) return;
  fprintf(stderr, "%s\n", tutti_last_error());
  exit(EXIT_FAILURE);
}

/* Returns the step to go on from. A call may have succeeded on some ranks and failed on others, so
 * they go back to the earliest. */
static int recover(tutti_comm** comm, int step) {
  int earliest = step;
  do {
    if (tutti_comm_rank(*comm) == 0) printf("%s\n", tutti_last_error());
    tutti_comm* smaller = NULL;
    check(tutti_comm_shrink(*comm, NULL, &smaller));
    check(tutti_comm_destroy(*comm));
    *comm = smaller;
  } while (tutti_all_reduce(*comm, &step, &earliest, 1, TUTTI_INT32, TUTTI_MIN, NULL) != TUTTI_OK);
  return earliest;
}

int main(void) {
  tutti_comm* comm = NULL;
  check(tutti_comm_init(&comm));
  const int share = 1 + tutti_comm_rank(comm);

  for (int step = 0; step < STEPS;) {
    if (step == FATAL_STEP && share == 1 + VICTIM) raise(SIGKILL);
    int sum = 0;
    if (tutti_all_reduce(comm, &share, &sum, 1, TUTTI_INT32, TUTTI_SUM, NULL) != TUTTI_OK) {
      step = recover(&comm, step);
      continue;
    }
    if (tutti_comm_rank(comm) == 0) {
      printf("step %d: %d ranks, sum %d\n", step, tutti_comm_size(comm), sum);
    }
    ++step;
  }
  check(tutti_comm_destroy(comm));
  return EXIT_SUCCESS;
}
