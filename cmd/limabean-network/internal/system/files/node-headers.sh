# Gives node-gyp the headers that came with Node, which it would otherwise get
# from nodejs.org for each native module. $1 is the user's home.
set -- "$1" $(node -p 'process.versions.node + " " + path.resolve(process.execPath, "../../include")')
[ -e "$3/node/node.h" ] || exit 0
cache=$1/.cache/node-gyp/$2
mkdir -p "$cache"
[ -e "$cache/include" ] || ln -s "$3" "$cache/include"
# node-gyp downloads them again if this is less than a number of its own, which is 11.
echo 99 >"$cache/installVersion"
