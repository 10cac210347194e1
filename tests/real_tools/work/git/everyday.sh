# Standard error is compared too: a missing template or helper is often only a warning.
exec 2>&1

git init -b main repo
cd repo
echo .git/info/*
commit a first
git switch -qc topic
commit b topic
git switch -q main
commit c main
git rebase -q main topic
echo rebased: $(git log --format=%s)

echo draft >a
git stash
git status --short
git stash pop -q
echo "unstashed: $(<a)"
git commit -qam draft
git revert --no-edit HEAD
git reset -q --hard HEAD~2

git worktree add -q ../side
echo "worktree: $(git -C ../side branch --show-current)"
(cd ../side && commit d side)
git merge -q --no-edit side
git blame d
git reset -q --hard HEAD~

git gc -q
git fsck --no-dangling
git log --stat
