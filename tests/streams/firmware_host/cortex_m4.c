/* Classifies the file `windows` into `results` on QEMU's mps2-an386, through semihosting.
 * With `-icount shift=0` an instruction takes a nanosecond, so the 25 MHz SysTick counts them. */
#include <stdint.h>
#include <stdio.h>

#include "edgeda_model.h"

#define CPACR (*(volatile uint32_t *)0xE000ED88)
#define SYSTICK ((volatile uint32_t *)0xE000E010)
#define INSTRUCTIONS_A_TICK 40
#define STACK_WORDS 1024
#define UNTOUCHED 0xA5A5A5A5u

void _start(void);
static void reset(void) {
  CPACR |= 0xFu << 20; /* the floating-point unit */
  _start();
}
__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {
    (void (*)(void))0x20400000, reset};

int main(void) {
  static float window[EDGEDA_CHANNELS * EDGEDA_SAMPLES], probabilities[EDGEDA_CLASSES];
  FILE *in = fopen("windows", "rb"), *out = fopen("results", "wb");
  volatile uint32_t *top;
  __asm__ volatile("mov %0, sp" : "=r"(top));
  SYSTICK[1] = 0xFFFFFF;
  SYSTICK[0] = 5; /* on, from the processor's clock */
  while (fread(window, sizeof window, 1, in)) {
    int32_t result[3]; /* class, instructions, bytes of stack */
    int depth = STACK_WORDS;
    for (int i = 1; i <= STACK_WORDS; i++) top[-i] = UNTOUCHED;
    const uint32_t start = SYSTICK[2];
    result[0] = edgeda_classify(window, probabilities);
    result[1] = (int32_t)((start - SYSTICK[2]) & 0xFFFFFF) * INSTRUCTIONS_A_TICK;
    while (top[-depth] == UNTOUCHED) depth--;
    result[2] = 4 * depth;
    fwrite(result, sizeof result, 1, out);
  }
  return fclose(out);
}
