# . clone.sh ADDRESS NAME: clones origin.git from the address, and pushes a commit back.
if [[ ! -e origin.git ]]; then
    git init -qb main seed
    (cd seed && commit file first)
    git clone -q --bare seed origin.git
fi

git clone -q "$1" "$2"
(cd "$2" && commit file "$2" && git push -q && git log --format='%H %s')
echo origin has: $(git -C origin.git log --format=%s)
