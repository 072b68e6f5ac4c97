// Tells a PVH loader to enter at _start.
.section .note.pvh, "a", @note
.balign 4
.long 4, 4, 18
.asciz "Xen"
.long _start
