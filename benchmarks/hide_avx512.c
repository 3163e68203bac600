// Preloaded, this hides AVX-512, bf16 and VNNI from a process, whose libraries then choose their
// AVX2 kernels. With KEEP_VNNI set, AVX-VNNI stays. It needs `cpuid_fault` among the CPU's flags.
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define AVX512_EBX (bit_AVX512F | bit_AVX512DQ | bit_AVX512IFMA | bit_AVX512CD | bit_AVX512BW | bit_AVX512VL)
#define AVX512_ECX (bit_AVX512VBMI | bit_AVX512VBMI2 | bit_AVX512VNNI | bit_AVX512BITALG | bit_AVX512VPOPCNTDQ)
#define AVX512_EDX (bit_AVX512VP2INTERSECT | bit_AVX512FP16 | bit_AMX_BF16 | bit_AMX_TILE | bit_AMX_INT8)

static unsigned retained_features;

static long allow_cpuid(int allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed); }

static void emulate_cpuid(int signal_number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (memcmp((void *)registers[REG_RIP], "\x0f\xa2", 2)) {  // A real fault.
        signal(signal_number, SIG_DFL);
        return;
    }
    unsigned a, b, c, d, leaf = registers[REG_RAX], subleaf = registers[REG_RCX];
    allow_cpuid(1);
    __cpuid_count(leaf, subleaf, a, b, c, d);
    allow_cpuid(0);
    if (leaf == 7 && subleaf == 0) b &= ~AVX512_EBX, c &= ~AVX512_ECX, d &= ~AVX512_EDX;
    if (leaf == 7 && subleaf == 1) a &= retained_features, d = 0;
    registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
    registers[REG_RIP] += 2;
}

__attribute__((constructor)) static void install_cpuid_trap(void) {
    retained_features = getenv("KEEP_VNNI") ? bit_AVXVNNI : 0;
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = emulate_cpuid, .sa_flags = SA_SIGINFO}, NULL);
    if (allow_cpuid(0)) {
        perror("CPUID cannot be trapped");
        exit(1);
    }
}
