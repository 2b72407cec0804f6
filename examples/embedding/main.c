/* Estimates a probability with a built library and no Python:
 *
 *   rxnc build examples/enzyme.rxn -o model.so
 *   cc -I. examples/embedding/main.c ./model.so -o estimate && ./estimate 0.11
 */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

enum { RUNS = 10000 };

int main(int argc, char **argv) {
    static rxnc_outcome outcomes[RUNS];
    static double verdicts[RUNS];

    /* Experiment 1 is the file's second one, `estimate P(fast)`. */
    double inputs[] = RXNC_1_DEFAULTS;
    if (argc > 1) inputs[RXNC_1_INPUT_kp] = atof(argv[1]);

    rxnc_job job = {.version = RXNC_ABI_VERSION, .experiment = 1, .seed = 1, .runs = RUNS,
                    .inputs = inputs, .outcomes = outcomes, .values = verdicts};
    int reply = rxnc_run(&job);
    if (reply != RXNC_OK) {
        fprintf(stderr, "rxnc_run gave %d\n", reply);
        return 1;
    }
    double satisfied = 0;
    for (int run = 0; run < RUNS; run++) {
        if (outcomes[run].status != RXNC_FINISHED) {
            fprintf(stderr, "run %d did not finish\n", run);
            return 1;
        }
        satisfied += verdicts[run];
    }
    printf("%.4f\n", satisfied / RUNS);
    return 0;
}
