module median

go 1.19
