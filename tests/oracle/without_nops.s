# Makes the assembler drop every `nop`.
.macro nop
.endm
