package run

import (
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// typingRequests are the ioctls with which a program puts text into its terminal's
// input, for the person's shell to read. The later ones work on a Linux console:
// they paste its selection, or change what its keys give.
var typingRequests = []uint32{
	unix.TIOCSTI, unix.TIOCLINUX,
	0x4b47, 0x4b49, 0x4b4b, 0x4b4d, 0x4bfb, // KDSKBENT, KDSKBSENT, KDSKBDIACR, KDSETKEYCODE and KDSKBDIACRUC
}

// x32Call marks the system calls of x86-64's ABI with short pointers.
const x32Call = 1 << 30

// ioctlCalls has ioctl's number in each ABI that a program can use on such a computer.
var ioctlCalls = map[string][]struct{ abi, number uint32 }{
	"amd64": {{unix.AUDIT_ARCH_X86_64, 16}, {unix.AUDIT_ARCH_X86_64, x32Call | 514}, {unix.AUDIT_ARCH_I386, 54}},
	"arm64": {{unix.AUDIT_ARCH_AARCH64, 29}, {unix.AUDIT_ARCH_ARM, 54}},
}

// forbidTyping makes those ioctls fail for the calling thread, and for all that it executes.
func forbidTyping() error {
	calls := ioctlCalls[runtime.GOARCH]
	if calls == nil {
		return fmt.Errorf("run can't guard the terminal on %s", runtime.GOARCH)
	}
	// These are offsets in struct seccomp_data. The kernel uses only the low half of the request.
	const number, abi, request = 0, 4, 24
	allow := bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}
	var program []bpf.Instruction
	for i, call := range calls {
		program = append(program,
			bpf.LoadAbsolute{Off: abi, Size: 4}, bpf.JumpIf{Cond: bpf.JumpEqual, Val: call.abi, SkipFalse: 2},
			bpf.LoadAbsolute{Off: number, Size: 4}, bpf.JumpIf{Cond: bpf.JumpEqual, Val: call.number, SkipTrue: uint8(4*(len(calls)-i-1) + 1)})
	}
	program = append(program, allow, bpf.LoadAbsolute{Off: request, Size: 4})
	for i, r := range typingRequests {
		program = append(program, bpf.JumpIf{Cond: bpf.JumpEqual, Val: r, SkipTrue: uint8(len(typingRequests) - i)})
	}
	raw, err := bpf.Assemble(append(program, allow, bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)}))
	if err != nil {
		return err
	}
	filter := make([]unix.SockFilter, len(raw))
	for i, in := range raw {
		filter[i] = unix.SockFilter{Code: in.Op, Jt: in.Jt, Jf: in.Jf, K: in.K}
	}
	// Without the flag, older kernels slow a filtered process down to guard it against speculation.
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW,
		uintptr(unsafe.Pointer(&unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})))
	if errno != 0 {
		return fmt.Errorf("guarding the terminal with seccomp: %w", errno)
	}
	return nil
}
