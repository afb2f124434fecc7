echo 'int main() {}' > infer.cpp && torchlink build infer.cpp
echo 'int plugin() { return 1; }' > plugin.cpp && torchlink build plugin.cpp -o libplugin.so
