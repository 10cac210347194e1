# Fills the folder `pub` with the package `greeting` for each client. Each holds the word "hello".

# put FILE LINE...
put() {
    mkdir -p "$(dirname "$1")"
    printf '%s\n' "${@:2}" >"$1"
}

mkdir pub source
cd source
pub=../pub

put $pub/greeting.txt hello

git init -qb main --bare $pub/greeting.git
put greeting.txt hello
GIT_DIR=$pub/greeting.git GIT_WORK_TREE=. git add greeting.txt
GIT_DIR=$pub/greeting.git GIT_WORK_TREE=. git -c user.name=A -c user.email=a@example.com commit -qm first

wheel=greeting-1.0.0-py3-none-any.whl
info=greeting-1.0.0.dist-info
put greeting.py 'print("hello")'
put $info/METADATA 'Metadata-Version: 2.1' 'Name: greeting' 'Version: 1.0.0'
put $info/WHEEL 'Wheel-Version: 1.0' 'Root-Is-Purelib: true' 'Tag: py3-none-any'
put $info/RECORD greeting.py,,
put $pub/pip/greeting/index.html '<!DOCTYPE html>' "<a href='../$wheel'>$wheel</a>"
zip -qr $pub/pip/$wheel greeting.py $info

package='"name": "greeting", "version": "1.0.0"'
put package/package.json "{$package}"
put package/index.js 'console.log("hello")'
put $pub/npm/greeting '{"name": "greeting", "dist-tags": {"latest": "1.0.0"}, "versions": {' \
    "\"1.0.0\": {$package, \"dist\": {\"tarball\": \"@ORIGIN@/pub/npm/greeting.tgz\"}}}}"
tar -czf $pub/npm/greeting.tgz package

put greeting-1.0.0/Cargo.toml "package = { name = 'greeting', version = '1.0.0' }"
put greeting-1.0.0/src/lib.rs '// hello'
put $pub/cargo/config.json '{"dl": "@ORIGIN@/pub/cargo/{crate}.crate", "auth-required": @PRIVATE@}'
tar -czf $pub/cargo/greeting.crate greeting-1.0.0
sum=$(sha256sum <$pub/cargo/greeting.crate)
put $pub/cargo/gr/ee/greeting \
    "{\"name\": \"greeting\", \"vers\": \"1.0.0\", \"deps\": [], \"features\": {}, \"cksum\": \"${sum%% *}\"}"

module=example.com/greeting
put $module@v1.0.0/go.mod "module $module"
put $module@v1.0.0/greeting.txt hello
put $pub/go/$module/@v/v1.0.0.mod "module $module"
put $pub/go/$module/@v/v1.0.0.info '{"Version": "v1.0.0"}'
zip -qrD $pub/go/$module/@v/v1.0.0.zip $module@v1.0.0
