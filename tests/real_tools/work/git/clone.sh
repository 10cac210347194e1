# . clone.sh ADDRESS NAME: clones origin.git from the address, and pushes a commit back.
if [[ ! -e origin.git ]]; then
    git init -qb main --bare origin.git
    GIT_DIR=origin.git GIT_WORK_TREE=. commit file first
fi

git clone -q "$1" "$2"
(cd "$2" && commit file "$2" && git push -q && git log --format='%H %s')
echo origin has: $(git -C origin.git log --format=%s)
