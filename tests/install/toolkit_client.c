/* Uses the toolkit folder as Ascend projects do: by its names for headers and libraries. */
#include <acl/acl.h>
#include <dlfcn.h>
#include <hccl/hccl.h>
#include <hccl_types.h>
#include <securec.h>
#include <stdlib.h>

#define REQUIRE(claim) require(claim, #claim)

static void require(int holds, const char* claim) {
  if (holds) return;
  fprintf(stderr, "%s is false\n", claim);
  exit(EXIT_FAILURE);
}

/* A group that libhcomm.so begins is one that libhccl.so can end. */
static void check_libraries(void) {
  HcclResult (*group_start)(void) = NULL;
  void* hcomm = dlopen("libhcomm.so", RTLD_LAZY);
  REQUIRE(hcomm != NULL);
  *(void**)&group_start = dlsym(hcomm, "HcclGroupStart");
  REQUIRE(aclInit(NULL) == ACL_SUCCESS && HcclGroupEnd() != HCCL_SUCCESS);
  REQUIRE(group_start != NULL && group_start() == HCCL_SUCCESS && HcclGroupEnd() == HCCL_SUCCESS);
}

/* Each call is told of fewer bytes than `text` has. */
static void check_bounded_copies(void) {
  char text[] = "......";
  REQUIRE(memcpy_s(text, 4, "abcd", 4) == EOK && strcmp(text, "abcd..") == 0);
  REQUIRE(memmove_s(text + 1, 3, text, 3) == EOK && strcmp(text, "aabc..") == 0);
  REQUIRE(memcpy_s(text, 0, "x", 1) == ERANGE && memcpy_s(NULL, 4, "x", 1) == EINVAL);
  REQUIRE(memcpy_s(text, 4, "vwxyz", 5) == ERANGE_AND_RESET && memcmp(text, "\0\0\0\0.", 5) == 0);
  REQUIRE(memcpy_s(text, 4, text + 1, 2) == EOVERLAP_AND_RESET);
  REQUIRE(memcpy_s(text, 4, NULL, 2) == EINVAL_AND_RESET);
  REQUIRE(memset_s(text, 4, 'z', 5) == ERANGE_AND_RESET && strcmp(text, "zzzz..") == 0);

  REQUIRE(strcpy_s(text, 4, "abc") == EOK && strcmp(text, "abc") == 0);
  REQUIRE(strcpy_s(text, 4, "abcd") == ERANGE_AND_RESET && text[0] == '\0');
  REQUIRE(strncpy_s(text, 4, "abcdef", 2) == EOK && strcat_s(text, 4, "x") == EOK);
  REQUIRE(strcmp(text, "abx") == 0);
  REQUIRE(strncat_s(text, 4, "yz", 1) == ERANGE_AND_RESET && text[0] == '\0');

  REQUIRE(sprintf_s(text, 4, "%d", 123) == 3 && strcmp(text, "123") == 0);
  REQUIRE(sprintf_s(text, 4, "%d", 1234) == -1 && text[0] == '\0');
  REQUIRE(snprintf_s(text, 4, 2, "%d", 1234) == -1 && strcmp(text, "12") == 0);
  REQUIRE(strcmp(text + 4, "..") == 0);
}

int main(void) {
  check_libraries();
  check_bounded_copies();
  return EXIT_SUCCESS;
}
