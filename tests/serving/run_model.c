/* Runs one request on a SavedModel through TensorFlow's C API, with no Python in the process.
 *
 *     run_model FOLDER FETCH... < request
 *
 * The request is a list of feeds: "TENSOR DTYPE RANK SIZE... VALUE...", where DTYPE is a
 * TF_DataType and a string is its length and then its bytes as numbers. Each fetch is printed on
 * one line.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tensorflow/c/c_api.h"

enum { MOST = 16 };

static void require(int holds, const char *what) {
  if (!holds) {
    fprintf(stderr, "run_model: %s\n", what);
    exit(1);
  }
}

static double number(void) {
  double value;
  require(scanf("%lf", &value) == 1, "the request ends early");
  return value;
}

static TF_Output find(TF_Graph *graph, char *tensor) {
  char *colon = strrchr(tensor, ':');
  require(colon != NULL, tensor);
  *colon = '\0';
  TF_Output output = {TF_GraphOperationByName(graph, tensor), atoi(colon + 1)};
  require(output.oper != NULL, tensor);
  return output;
}

static void read_string(TF_TString *string) {
  size_t length = (size_t)number();
  TF_TString_Init(string);
  char *bytes = TF_TString_ResizeUninitialized(string, length);
  for (size_t i = 0; i < length; i++) bytes[i] = (char)(int)number();
}

static TF_Tensor *read_tensor(void) {
  TF_DataType type = (TF_DataType)number();
  int rank = (int)number();
  int64_t sizes[MOST], count = 1;
  require(rank <= MOST, "too many axes");
  for (int axis = 0; axis < rank; axis++) count *= sizes[axis] = (int64_t)number();
  size_t width = type == TF_STRING ? sizeof(TF_TString) : TF_DataTypeSize(type);
  TF_Tensor *tensor = TF_AllocateTensor(type, sizes, rank, count * width);
  void *data = TF_TensorData(tensor);
  for (int64_t i = 0; i < count; i++) {
    if (type == TF_STRING) read_string((TF_TString *)data + i);
    else if (type == TF_FLOAT) ((float *)data)[i] = (float)number();
    else if (type == TF_INT64) ((int64_t *)data)[i] = (int64_t)number();
    else require(0, "a feed has an unsupported type");
  }
  return tensor;
}

static void print_tensor(TF_Tensor *tensor) {
  TF_DataType type = TF_TensorType(tensor);
  void *data = TF_TensorData(tensor);
  for (int64_t i = 0; i < TF_TensorElementCount(tensor); i++) {
    if (type == TF_DOUBLE) printf("%.17g ", ((double *)data)[i]);
    else if (type == TF_FLOAT) printf("%.17g ", ((float *)data)[i]);
    else if (type == TF_INT64) printf("%lld ", (long long)((int64_t *)data)[i]);
    else if (type == TF_BOOL) printf("%d ", ((unsigned char *)data)[i]);
    else require(0, "a fetch has an unsupported type");
  }
  printf("\n");
}

int main(int argc, char **argv) {
  int fed = 0, fetched = argc - 2;
  require(fetched > 0 && fetched <= MOST, "usage: run_model FOLDER FETCH... < request");
  const char *tag = "serve";
  TF_Status *status = TF_NewStatus();
  TF_Graph *graph = TF_NewGraph();
  TF_Session *session = TF_LoadSessionFromSavedModel(TF_NewSessionOptions(), NULL, argv[1], &tag, 1,
                                                     graph, NULL, status);
  require(TF_GetCode(status) == TF_OK, TF_Message(status));

  TF_Output feeds[MOST], fetches[MOST];
  TF_Tensor *inputs[MOST], *outputs[MOST];
  for (char name[256]; fed < MOST && scanf("%255s", name) == 1; fed++) {
    feeds[fed] = find(graph, name);
    inputs[fed] = read_tensor();
  }
  for (int i = 0; i < fetched; i++) fetches[i] = find(graph, argv[i + 2]);

  TF_SessionRun(session, NULL, feeds, inputs, fed, fetches, outputs, fetched, NULL, 0, NULL, status);
  require(TF_GetCode(status) == TF_OK, TF_Message(status));
  for (int i = 0; i < fetched; i++) print_tensor(outputs[i]);
  TF_DeleteSession(session, status);
  return 0;
}
