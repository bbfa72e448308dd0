/* Runs the release in argv[1] on each input from stdin, and moves to a new release when there is one. */
#include "edge_release.h"

int main(int argc, char **argv) {
    edge_release model;
    const char *problem = argc == 2 ? edge_release_open(&model, argv[1]) : "usage: release_app FOLDER";
    for (int command; !problem && (command = getchar()) != EOF;) {
        if (command == 'z') edge_release_reset(&model);
        if (edge_release_outdated(&model, argv[1])) {
            edge_release_close(&model);
            if ((problem = edge_release_open(&model, argv[1]))) break;
        }
        for (int i = 0; i < model.input_count; i++) {
            if (!fread(model.inputs[i], model.about_inputs[i].bytes, 1, stdin)) problem = "too few bytes";
        }
        if (edge_release_run(&model) != EDGE_OK) problem = "the model failed";
        for (int i = 0; i < model.output_count; i++) {
            fwrite(model.outputs[i], model.about_outputs[i].bytes, 1, stdout);
        }
        fflush(stdout);
    }
    if (argc == 2) edge_release_close(&model);
    return problem ? fprintf(stderr, "%s\n", problem), 2 : 0;
}
